"""The time series as CSV: one row per record, flushed as it is written."""

import csv
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from crowdtally.batch.rows import COUNT_COLUMNS, ZONE_COLUMNS, escape_cell, format_cells
from crowdtally.errors import UsageError
from crowdtally.video.cameras import Camera
from crowdtally.video.records import Record, describe_event
from crowdtally.video.sources import is_file

TREND_COLUMN = "trend_people_per_minute"
FRAME_COLUMNS = ("timestamp", "time_utc", "camera", "status", *COUNT_COLUMNS, TREND_COLUMN, "events", "warnings")
SERIES_ZONE_COLUMNS = (*ZONE_COLUMNS, TREND_COLUMN)
LIVE_ROW_PATTERN = re.compile(r'[\d.,"]+[,;\t]"?\d{4}-\d\d-\d\dT')  # a timestamp, then time_utc


class SeriesCsvWriter:
    """A live series cannot be measured again, so it is appended to and never replaced. A recording's is replaced."""

    def __init__(self, path: Path, cameras: Sequence[Camera]) -> None:
        self.path = path
        self.zone_names = list(dict.fromkeys(zone.name for camera in cameras for zone in camera.scene.zones))
        zone_columns = (f"{name}.{column}" for name in self.zone_names for column in SERIES_ZONE_COLUMNS)
        self.header = [escape_cell(column) for column in (*FRAME_COLUMNS, *zone_columns)]
        has_live_source = not all(is_file(camera.source.get_secret_value()) for camera in cameras)
        has_content = path.is_file() and path.stat().st_size > 0
        self.is_appending = has_live_source and has_content
        self.file: TextIO | None = None  # opened at the first record, so that a bad source destroys nothing
        if has_content:
            self.check_existing_file()

    def check_existing_file(self) -> None:
        with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            if self.is_appending:
                if next(csv.reader([file.readline()])) != self.header:
                    raise UsageError(f"{self.path}: cannot append to it, because its columns differ; name a new file")
            elif "time_utc" in file.readline() and any(map(LIVE_ROW_PATTERN.match, file)):
                raise UsageError(
                    f"{self.path}: holds a live camera's rows, which a recording's would replace; name a new file"
                )

    def open_file(self) -> TextIO:
        file = self.path.open("a" if self.is_appending else "w", encoding="utf-8", errors="replace", newline="")
        if not self.is_appending:
            csv.writer(file).writerow(self.header)
            return file
        with self.path.open("rb") as existing_file:
            existing_file.seek(-1, os.SEEK_END)
            if existing_file.read() != b"\n":  # a row that a power cut left unfinished
                file.write("\r\n")
        return file

    def write_record(self, record: Record) -> None:
        self.file = self.file or self.open_file()
        values = record.to_dict()
        values["events"] = "; ".join(map(describe_event, record.events))
        values["warnings"] = "; ".join(values.get("warnings", ()))
        row = format_cells(values, FRAME_COLUMNS)
        for name in self.zone_names:
            row += format_cells(values.get("zones", {}).get(name, {}), SERIES_ZONE_COLUMNS)
        csv.writer(self.file).writerow(row)
        self.file.flush()

    def close(self) -> None:
        if self.file:
            self.file.close()
