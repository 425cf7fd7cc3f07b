"""Messages on stderr, and the handling of outputs that fail, neither of which may stop live monitoring."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from crowdtally.errors import CrowdtallyError


def print_message(message: str) -> None:
    with suppress(OSError):  # stderr may be a file on a full disk
        print(message, file=sys.stderr)


def print_warning(message: str) -> None:
    print_message(f"warning: {message}")


class OutputFailures:
    """While a camera is live, alerts matter more than any file, so an output that fails is reported and retried."""

    def __init__(self, *, is_live: bool) -> None:
        self.is_live = is_live
        self.failing_names: set[str] = set()

    @contextmanager
    def handle_failure(self, output_name: str, *, is_final: bool = False) -> Iterator[None]:
        """Report an OSError once per outage. Without a live camera, or if `is_final`, it is a CrowdtallyError."""
        try:
            yield
        except OSError as error:
            if (
                isinstance(error, BrokenPipeError) and output_name == "stdout"
            ):  # its reader has finished, as `head` does
                raise
            message = f"{output_name}: cannot be written: {error.strerror or error}"
            if is_final or not self.is_live:
                raise CrowdtallyError(message) from error
            if output_name not in self.failing_names:
                self.failing_names.add(output_name)
                print_warning(f"{message}; monitoring continues, and it is retried")
        else:
            if output_name in self.failing_names:
                self.failing_names.remove(output_name)
                print_message(f"{output_name}: is being written again")
