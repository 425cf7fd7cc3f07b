"""Time and peak memory of a child process.

A child's peak resident size starts at its parent's, so this process stays small: it imports no array library.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

REPEAT_SECONDS = 1.5
MIN_REPEAT_COUNT = 3
SLOW_CALL_SECONDS = 2.0  # a slower call is timed once after the warm-up
TIMEOUT_SECONDS = 300
RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
REPOSITORY_ROOT = Path(__file__).parent.parent
IGNORED_VARIABLES = ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED", "CROWDTALLY_TOKEN")


class BenchmarkError(Exception):
    pass


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    note: str = ""


@dataclass
class Child:
    process: subprocess.Popen[bytes]
    output_path: Path
    error_path: Path
    peak_bytes: int = 0

    def wait_for_exit(self) -> None:
        _, status, usage = os.wait4(self.process.pid, 0)
        self.process.returncode = os.waitstatus_to_exitcode(status)
        self.peak_bytes = usage.ru_maxrss * RSS_UNIT_BYTES

    def describe_failure(self) -> BenchmarkError:
        lines = self.error_path.read_text(errors="replace").strip().splitlines() or ["no message"]
        return BenchmarkError(f"exit status {self.process.returncode}: {lines[-1]}")


def time_calls(function: Callable[[], object]) -> float:
    """Return the median seconds of repeated calls, after one warm-up call."""
    function()
    durations: list[float] = []
    while sum(durations) < REPEAT_SECONDS or (len(durations) < MIN_REPEAT_COUNT and durations[0] < SLOW_CALL_SECONDS):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


@contextmanager
def start_python(*arguments: object) -> Iterator[Child]:
    """Start this interpreter, and kill it after TIMEOUT_SECONDS or when the block ends."""
    # As for an installed package, bytecode is cached and output is buffered.
    environment = {key: value for key, value in os.environ.items() if key not in IGNORED_VARIABLES}
    with tempfile.TemporaryDirectory() as directory:
        output_path, error_path = Path(directory, "stdout"), Path(directory, "stderr")
        with output_path.open("wb") as stdout, error_path.open("wb") as stderr:
            command = [sys.executable, *map(str, arguments)]
            process = subprocess.Popen(command, stdout=stdout, stderr=stderr, cwd=REPOSITORY_ROOT, env=environment)
        timer = threading.Timer(TIMEOUT_SECONDS, process.kill)
        timer.start()
        try:
            yield Child(process, output_path, error_path)
        finally:
            timer.cancel()
            process.kill()
            process.wait()


def run_python(*arguments: object) -> Measurement:
    """Run this interpreter to its end. The note is the start of its output."""
    start = time.perf_counter()
    with start_python(*arguments) as child:
        child.wait_for_exit()
        seconds = time.perf_counter() - start
        if seconds >= TIMEOUT_SECONDS:
            raise BenchmarkError(f"timed out after {TIMEOUT_SECONDS} s")
        if child.process.returncode:
            raise child.describe_failure()
        with child.output_path.open(errors="replace") as stream:
            return Measurement(seconds, child.peak_bytes, stream.read(10_000))
