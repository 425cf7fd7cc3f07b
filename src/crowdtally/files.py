"""Atomic file output, and the rule for which files an output may replace."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from crowdtally.errors import UsageError

SIGNATURE_SEARCH_BYTES = 32_768  # at each end of a file, which is where its metadata is


def build_tag(output_kind: str) -> str:
    """Return the text, in an output's metadata, by which a later run of the same command recognises the file."""
    return f"crowdtally-output:1:{output_kind}"


LIVE_VIDEO_TAG = build_tag("live-video")


def has_signature(path: Path, signature: str, search_bytes: int = SIGNATURE_SEARCH_BYTES) -> bool:
    """Return whether `path` is a file in whose start or end the regular expression `signature` matches."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        head = stream.read(search_bytes)
        stream.seek(-len(head), os.SEEK_END)
        return re.search(signature.encode(), head + stream.read(search_bytes)) is not None


def hash_file(path: str | Path) -> str:
    with Path(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def get_file_identity(path: str | Path) -> object:
    """Return a value that is equal for all names of one file: links, and other letter cases where they are folded."""
    with suppress(OSError):
        status = Path(path).stat()
        if status.st_ino:
            return status.st_dev, status.st_ino
    return os.path.realpath(path)


class OutputGuard:
    """The rule for every command's outputs.

    An output never replaces an input or a live recording. It replaces the command's own earlier output, and any
    other file only with `overwrite`. In a directory among `input_paths`, each such other file counts as an input.
    """

    def __init__(self, input_paths: Iterable[str | Path] = (), *, overwrite: bool = False) -> None:
        self.overwrite = overwrite
        self.input_paths = list(input_paths)
        self.input_identities: set[object] = set()
        self.output_identities: set[object] = set()

    def is_input(self, path: Path) -> bool:
        while self.input_paths:  # deferred, since a new output needs no system call per input
            self.input_identities.add(get_file_identity(self.input_paths.pop()))
        return get_file_identity(path) in self.input_identities

    def find_conflict(self, path: Path, signature: str | None = None) -> str | None:
        """Return why `path` must not be written. `signature` matches the command's own earlier output, if any."""
        if not os.path.lexists(path):
            return None
        if self.is_input(path):
            return "it is an input, which is never replaced"
        if path.is_dir():
            return "it is a directory"
        if has_signature(path, LIVE_VIDEO_TAG):
            return "it is a live recording, which is never replaced"
        if path.exists() and not (path.is_file() and path.stat().st_size):  # a pipe, a device or an empty file
            return None
        if signature and has_signature(path, signature):
            return None
        if any(map(self.is_input, {*path.resolve().parents, *path.absolute().parents})):
            return "it exists in an input directory, whose files are never replaced"
        if self.overwrite:
            return None
        cause = "exists and is not an earlier output of this command" if signature else "already exists"
        return f"it {cause}; choose another path, or pass --overwrite to replace it"

    def check_path(self, path: Path, signature: str | None = None) -> Path:
        """Return `path`, or raise a UsageError if it must not or cannot be written, or is another output's."""
        conflict = self.find_conflict(path, signature)
        directory = next(parent for parent in path.absolute().parents if parent.exists())
        if not directory.is_dir() or not os.access(path if path.exists() else directory, os.W_OK):
            conflict = conflict or ("it is read-only" if path.exists() else f"{directory} is not a writable directory")
        if (identity := get_file_identity(path)) in self.output_identities:
            conflict = "two outputs have this path"
        if conflict:
            raise UsageError(f"{path}: {conflict}")
        self.output_identities.add(identity)
        return path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`; it replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{os.urandom(6).hex()}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary_path)):  # a failed write, as on a full disk, names no file
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)
