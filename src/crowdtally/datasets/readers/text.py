"""Text files: `x y` rows, JHU-Crowd++ rows, YOLO rows, and otherwise tables."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from crowdtally.arrays import FloatArray
from crowdtally.datasets.annotation import Annotation, LabelFile, UnrecognizedFileError
from crowdtally.datasets.readers.columns import ColumnSelection
from crowdtally.datasets.readers.tables import read_table
from crowdtally.datasets.readers.yolo import YoloSettings, parse_yolo_rows, read_yolo
from crowdtally.errors import DatasetError

JHU_COLUMN_COUNT = 6  # x, y, width, height, occlusion (1 to 3), blur (0 or 1)


def parse_matrix(lines: list[str]) -> FloatArray | None:
    """Return the numbers of a clean file, which is the common case, at the speed of NumPy's parser."""
    with suppress(ValueError):
        return np.loadtxt(lines, ndmin=2, comments=None)
    return None


def read_text(path: Path, yolo_settings: YoloSettings, columns: ColumnSelection | None) -> LabelFile:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        error_type = UnrecognizedFileError if path.suffix.lower() == ".txt" else DatasetError
        raise error_type('the file is not UTF-8 text; save it as UTF-8 ("CSV UTF-8" in a spreadsheet)') from error
    if not any(line.strip(' \t,;"\x1a') for line in lines):
        return LabelFile("", [Annotation(path, np.empty((0, 2)))])
    if columns:
        return read_table(path, lines, columns)
    rows = parse_matrix(lines)
    if rows is None:
        if yolo_rows := parse_yolo_rows(lines):
            return read_yolo(path, yolo_rows, yolo_settings)
    elif rows.shape[1] == 2:
        return LabelFile("text", [Annotation(path, rows)])
    elif rows.shape[1] == JHU_COLUMN_COUNT and np.isin(rows[:, 4:], range(4)).all() and rows[:, 1:4].max() > 1:
        return LabelFile("JHU-Crowd++", [Annotation(path, rows[:, :2], box_sizes=rows[:, 2:4])])
    elif rows.shape[1] >= 5:
        return read_yolo(path, rows.tolist(), yolo_settings)
    return read_table(path, lines, None)
