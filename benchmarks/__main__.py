"""Time every feature, and print a Markdown table: `python -m benchmarks [FILTER ...]`.

Each row runs in its own process, which gives its peak memory. Warm rows and cold starts report the median of
repeated runs; longer commands run once, with their start-up. Images are 1024 x 768 unless a row names a size.
"""

import argparse
import multiprocessing
import os
import platform
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.interfaces import Workspace
from benchmarks.measurement import BenchmarkError, Measurement, run_python
from benchmarks.rows import ROWS, Row

COLUMNS = ("benchmark", "time", "per image", "times faster than the baseline", "peak memory", "note")
BASELINE_NAME = "baseline: CSRNet forward pass in eager PyTorch, 1024 x 768"


def format_seconds(seconds: float) -> str:
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{seconds * 1000:.{1 if seconds >= 0.01 else 2}f} ms"


def print_cells(cells: Sequence[str]) -> None:
    print("| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |", flush=True)


def print_measurement(row: Row, measurement: Measurement, baseline_seconds: float | None) -> None:
    image_time = ratio = ""
    if row.image_count:
        image_seconds = measurement.seconds / row.image_count
        image_time = format_seconds(image_seconds)
        ratio = f"{baseline_seconds / image_seconds:,.1f}" if baseline_seconds else ""
    memory = f"{measurement.peak_bytes / 2**20:,.0f} MiB"
    print_cells((row.name, format_seconds(measurement.seconds), image_time, ratio, memory, measurement.note))


def measure_baseline(workspace: Workspace) -> Measurement:
    run = run_python("-c", "from benchmarks.baseline import time_baseline; print(time_baseline())")
    return Measurement(float(run.note), run.peak_bytes)


def run_rows(rows: Sequence[Row], workspace: Workspace) -> int:
    """Print each row as it finishes, and return the number that failed."""
    print_cells(COLUMNS)
    print_cells(("---", "---:", "---:", "---:", "---:", "---"))
    baseline_seconds, failure_count = None, 0
    for row in rows:
        try:
            measurement = row.function(workspace, *row.arguments)
        except Exception as error:  # whatever breaks one row, the others still run
            failure_count += 1
            cause = str(error) if isinstance(error, BenchmarkError) else f"{type(error).__name__}: {error}"
            print_cells((row.name, "failed", "", "", "", cause))
            continue
        if row.name == BASELINE_NAME:
            baseline_seconds = measurement.seconds
        print_measurement(row, measurement, baseline_seconds)
    return failure_count


def select_rows(filters: Sequence[str], exclusions: Sequence[str]) -> list[Row]:
    def match_row(row: Row, texts: Sequence[str]) -> bool:
        return any(text.lower() in row.name.lower() for text in texts)

    return [row for row in ROWS if match_row(row, filters or [""]) and not match_row(row, exclusions)]


def run_benchmarks(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="run the rows whose name contains any FILTER")
    parser.add_argument("--skip", action="append", default=[], metavar="FILTER", help="leave out these rows")
    parser.add_argument("--photos", type=Path, metavar="DIR", help="real photos, in place of the typical crowd")
    parser.add_argument("--no-baseline", action="store_true", help="omit the ratios, which need the train extra")
    parser.add_argument("--list", action="store_true", help="print the row names")
    options = parser.parse_args(arguments)
    rows = select_rows(options.filters, options.skip)
    if not rows:
        parser.error("no row matches; --list prints the names")
    if options.photos and not options.photos.is_dir():
        parser.error(f"--photos {options.photos}: not a directory")
    if options.list:
        print(*(row.name for row in rows), sep="\n")
        return 0
    if not options.no_baseline:
        rows.insert(0, Row(BASELINE_NAME, measure_baseline, ()))
    crowd = "real photos, resized" if options.photos else "synthetic"
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, "
        f"Python {platform.python_version()}. Typical crowd: {crowd}.\n"
    )
    start = time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="crowdtally-benchmarks-") as directory,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor,
    ):
        failure_count = run_rows(rows, Workspace(Path(directory), options.photos, executor))
    print(f"\n{len(rows)} rows in {time.monotonic() - start:.0f} s; {failure_count} failed", file=sys.stderr)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(run_benchmarks())
