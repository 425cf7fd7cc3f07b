"""The CSV file of a batch run. It is also the run's checkpoint: an image that has a row is not counted again."""

import csv
import io
import os
import shutil
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain, zip_longest
from pathlib import Path
from typing import TextIO

from crowdtally.batch.jobs import Job, Record, get_file_version
from crowdtally.csv_rows import build_header, build_row, escape_path
from crowdtally.errors import UsageError
from crowdtally.files import OutputGuard, write_atomically
from crowdtally.images.discovery import has_image_suffix

FORMAT_VERSION = 1
OUTPUT_COLUMNS = ("overlay_path", "density_path")
SIGNATURE = r"\A\W*image_path\W"  # `read_rows` checks the rest of the header
END_MARK = "\0"
RESTART_HINT = "choose another --csv, or pass --overwrite to replace it"


def get_absolute_path(path: str | Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (unlike Path.resolve, it needs no system call per image)


def open_locked(path: Path, mode: str, encoding: str = "utf-8") -> TextIO:
    """Open `path`, or raise a UsageError if another run holds it open."""
    stream = path.open(mode, encoding=encoding, errors="surrogateescape", newline="")
    if sys.platform != "win32":  # Windows refuses to replace a file that is open
        import fcntl

        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            stream.close()
            raise UsageError(f"{path}: another crowdtally process is writing to this file") from None
        except OSError:  # the file system has no locks
            pass
    return stream  # type: ignore[return-value]


def check_csv_path(path: Path, guard: OutputGuard) -> None:
    """Also refuse the name of an image, which may be in an input directory, even with --overwrite."""
    if has_image_suffix(path.name) or has_image_suffix(path.resolve().name):
        raise UsageError(f"--csv {path}: this is the name of an image; expected a path such as counts.csv")
    guard.check_path(path, SIGNATURE)


def parse_rows(stream: TextIO) -> Iterator[tuple[list[str], bool]]:
    """Yield each row that is not blank, and whether the file ends inside it: within a line, or within quotes."""
    lines = (line if line.endswith(("\r", "\n")) else line + END_MARK for line in stream)
    for *cells, last_cell in filter(None, csv.reader(chain(lines, [END_MARK]))):
        row = [*cells, last_cell.rstrip(END_MARK)]
        if any(map(str.strip, row)):
            yield row, last_cell.endswith(END_MARK)


class CsvStream(ExitStack):
    """Writes each row at once, with the file version and the settings digest that a later run checks."""

    def __init__(self, zone_names: Sequence[str], settings_digest: str) -> None:
        super().__init__()
        self.zone_names = zone_names
        self.header = [*build_header(zone_names), *OUTPUT_COLUMNS, "file_version", "settings"]
        self.settings_cell = f"v{FORMAT_VERSION}-{settings_digest}"
        self.stream = sys.stdout

    def write_cells(self, cells: Sequence[str]) -> None:
        if isinstance(self.stream, io.TextIOWrapper):  # standard output has the locale's encoding and line ends
            self.stream.reconfigure(encoding="utf-8", errors="surrogateescape", newline="")
        csv.writer(self.stream).writerow(cells)
        self.stream.flush()

    def write_record(self, job: Job, record: Record) -> None:
        output_paths = (escape_path(record.get(column)) or "" for column in OUTPUT_COLUMNS)
        self.write_cells([*build_row(record, self.zone_names), *output_paths, job.file_version, self.settings_cell])


class CsvFile(CsvStream):
    """A CSV file that a later run of the same command continues. The finished paths are indexed on disk."""

    def open_file(self, path: Path, input_paths: Sequence[Path], *, overwrite: bool, refresh: bool) -> None:
        """Keep the valid rows of an existing file, or raise a UsageError and leave it unchanged.

        `overwrite` discards all rows. `refresh` discards those of images that failed or have changed since.
        """
        self.path, self.refresh = path, refresh
        self.input_paths = {get_absolute_path(input_path) for input_path in input_paths}
        self.kept_row_count = 0
        self.index = self.enter_context(closing(sqlite3.connect("")))
        self.index.execute("CREATE TABLE finished (path, error)")
        real_path = path.resolve()
        with (
            write_atomically(real_path) as temporary_path,
            open_locked(real_path, "a+", "utf-8-sig") as old_stream,
            open_locked(temporary_path, "w") as new_stream,
        ):
            shutil.copymode(real_path, temporary_path)
            old_stream.seek(0)
            kept_rows = () if overwrite else filter(self.keep_row, self.read_rows(old_stream))
            csv.writer(new_stream).writerows(chain([self.header], (row.values() for row in kept_rows)))
            new_stream.flush()
            os.fsync(new_stream)
        self.index.execute("CREATE INDEX by_path ON finished (path)")
        self.stream = self.enter_context(open_locked(real_path, "a"))

    def read_rows(self, stream: TextIO) -> Iterator[dict[str, str]]:
        """Yield the rows, except a last one that a kill cut short."""
        rows = parse_rows(stream)
        try:
            header, _ = next(rows, (self.header, False))
            for found, expected in zip_longest(header, self.header):
                if found != expected:
                    cause = f"its header has {found!r:.60} where this run writes {expected!r}"
                    raise UsageError(f"{self.path}: exists, and {cause}; {RESTART_HINT}")
            for number, (row, is_unterminated) in enumerate(rows, 1):
                if len(row) == len(header) and len(row[-1]) >= len(self.settings_cell):
                    yield dict(zip(header, row, strict=True))
                elif not is_unterminated:
                    raise UsageError(f"{self.path}: data row {number} was not written by crowdtally; {RESTART_HINT}")
        except csv.Error as error:
            raise UsageError(f"{self.path}: exists, and is not valid CSV ({error}); {RESTART_HINT}") from error

    def is_input(self, path: str) -> bool:
        while path not in self.input_paths:
            path, name = os.path.split(path)
            if not name:
                return False
        return True

    def keep_row(self, row: dict[str, str]) -> bool:
        """Index and keep a row that is still valid. Raise a UsageError where dropping it would lose a result."""
        name = row["image_path"]
        path, version = get_absolute_path(name), get_file_version(name)
        has_changed = version not in ("", row["file_version"])
        conflict = None
        if row["settings"] != self.settings_cell:
            conflict = "was counted with another model, scale, scene or output option"
        elif not self.is_input(path):
            conflict = "is not among this run's inputs"
        if row["error"]:
            if conflict or has_changed or self.refresh or not version:
                return False
        elif conflict:
            raise UsageError(f"{self.path}: exists, and its image {name} {conflict}; {RESTART_HINT}")
        elif has_changed and not self.refresh:
            raise UsageError(
                f"{self.path}: {name} has changed since its row was written; "
                f"pass --refresh to count changed images again, {RESTART_HINT}"
            )
        elif has_changed or (version and not all(get_file_version(row[key]) for key in OUTPUT_COLUMNS if row[key])):
            return False  # the image is counted again, which also restores a deleted output file
        self.index.execute("INSERT INTO finished VALUES (?, ?)", (os.fsencode(path), os.fsencode(row["error"])))
        self.kept_row_count += 1
        return True

    def list_kept_errors(self) -> Iterator[str]:
        query = "SELECT error FROM finished WHERE length(error) > 0"
        return (os.fsdecode(error).removeprefix("'") for (error,) in self.index.execute(query))

    def is_pending(self, job: Job) -> bool:
        """Each kept row stands for one job, so an image that the inputs name twice gets two rows, resumed or not."""
        query = "DELETE FROM finished WHERE rowid = (SELECT rowid FROM finished WHERE path = ?)"
        return not self.index.execute(query, (os.fsencode(get_absolute_path(job.image_path)),)).rowcount
