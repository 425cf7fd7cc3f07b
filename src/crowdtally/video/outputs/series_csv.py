"""The time series as CSV: one row per record, flushed as it is written."""

import csv
import io
import os
import re
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from crowdtally.csv_rows import COUNT_COLUMNS, ZONE_COLUMNS, escape_cell, format_cells
from crowdtally.errors import CrowdtallyError, UsageError
from crowdtally.files import OutputGuard, has_signature
from crowdtally.streams.sources import is_file
from crowdtally.video.cameras import Camera
from crowdtally.video.records import Record, describe_event

TREND_COLUMN = "trend_people_per_minute"
FRAME_COLUMNS = ("timestamp", "time_utc", "camera", "status", *COUNT_COLUMNS, TREND_COLUMN, "events", "warnings")
SERIES_ZONE_COLUMNS = (*ZONE_COLUMNS, TREND_COLUMN)
SIGNATURE = r"\A\W*timestamp\W+time_utc\W+camera\W"
MAX_PENDING_BYTES = 64 * 2**20  # of rows that wait for the file to become writable: about a week of one camera
LIVE_ROW_PATTERN = re.compile(r'[\d.,"]+[,;\t]"?\d{4}-\d\d-\d\dT')  # a timestamp, then time_utc


def encode_row(cells: Sequence[str]) -> bytes:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue().encode(errors="replace")


class SeriesCsvWriter:
    """A live series cannot be measured again, so it is appended to and never replaced. A recording's is replaced.

    After an OSError the unwritten rows are kept, and the next record writes them.
    """

    def __init__(self, path: Path, cameras: Sequence[Camera], guard: OutputGuard) -> None:
        self.path = guard.check_path(path, SIGNATURE)
        self.zone_names = list(dict.fromkeys(zone.name for camera in cameras for zone in camera.scene.zones))
        zone_columns = (f"{name}.{column}" for name in self.zone_names for column in SERIES_ZONE_COLUMNS)
        self.header = [escape_cell(column) for column in (*FRAME_COLUMNS, *zone_columns)]
        has_live_source = not all(is_file(camera.source.get_secret_value()) for camera in cameras)
        self.is_replacing = not has_signature(path, SIGNATURE) or self.check_series(has_live_source, guard.overwrite)
        self.file: io.FileIO | None = None  # opened at the first record, so that a bad source destroys nothing
        self.pending_rows: deque[bytes] = deque()
        self.pending_size = self.lost_row_count = 0
        self.unwritten = b""  # the rest of a row whose start is in the file

    def check_series(self, has_live_source: bool, overwrite: bool) -> bool:
        """Return whether to replace the series that the file holds. Raise a UsageError if it cannot be used."""
        with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            if next(csv.reader([file.readline()])) == self.header and has_live_source:
                return False
            if any(map(LIVE_ROW_PATTERN.match, file)):
                cause = "its columns differ" if has_live_source else "a recording's would replace them"
                raise UsageError(f"{self.path}: holds a live camera's rows, and {cause}; name a new file")
        return True

    def open_file(self) -> io.FileIO:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        file = io.FileIO(self.path, "w" if self.is_replacing else "a")
        self.is_replacing = False
        if not os.fstat(file.fileno()).st_size or not self.path.is_file():
            self.unwritten = encode_row(self.header)
        elif not self.unwritten and not has_signature(self.path, r"\n\Z", 1):  # a row that a power cut left unfinished
            self.unwritten = b"\r\n"
        return file

    def write_pending_rows(self) -> None:
        try:
            if self.file and not self.path.exists():  # it was deleted or rotated
                self.close_file()
            self.file = self.file or self.open_file()
            while self.unwritten or self.pending_rows:
                if not self.unwritten:
                    self.unwritten = self.pending_rows.popleft()
                    self.pending_size -= len(self.unwritten)
                self.unwritten = self.unwritten[self.file.write(self.unwritten) :]
        except OSError:
            if not self.path.is_fifo():  # opening a pipe again would block until it has a reader
                self.close_file()
            raise

    def write_record(self, record: Record) -> None:
        values = record.to_dict()
        values["events"] = "; ".join(map(describe_event, record.events))
        values["warnings"] = "; ".join(values.get("warnings", ()))
        row = format_cells(values, FRAME_COLUMNS)
        for name in self.zone_names:
            row += format_cells(values.get("zones", {}).get(name, {}), SERIES_ZONE_COLUMNS)
        self.pending_rows.append(encode_row(row))
        self.pending_size += len(self.pending_rows[-1])
        while self.pending_size > MAX_PENDING_BYTES:
            self.pending_size -= len(self.pending_rows.popleft())
            self.lost_row_count += 1
        self.write_pending_rows()

    def close_file(self) -> None:
        file, self.file = self.file, None
        if file:
            file.close()

    def close(self) -> None:
        if self.unwritten or self.pending_rows:
            self.write_pending_rows()
        self.close_file()
        if self.lost_row_count:
            raise CrowdtallyError(f"{self.path}: {self.lost_row_count:,} rows were lost while it could not be written")
