"""Files of predictions with one line per image: JSON lines, tables of counts, and NWPU-Crowd's text formats."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from crowdtally.arrays import FloatArray
from crowdtally.datasets.readers.columns import ALIASES, normalize_header
from crowdtally.datasets.readers.numbers import is_number, parse_numbers
from crowdtally.datasets.readers.rows import Row, is_comment, split_rows
from crowdtally.datasets.resolution import MAX_COORDINATE, STRUCTURE_ERRORS
from crowdtally.errors import DatasetError

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson")
DELIMITERS = ("\t", ";", ",", " ")
IMAGE_HEADERS = (*ALIASES["image"].split(), "name", "id")
COUNT_HEADERS = ("predictedcount", "predcount", "prediction", "predicted", "pred", "estimate", "count")
INTERVAL_HEADERS = ("intervallow", "intervalhigh")
COORDINATE_HEADERS = {name for role in ("x", "center_x", "left") for name in ALIASES[role].split()} | {
    ALIASES["via_shape"]
}
POINT_FIELD_COUNTS = (2, 5)  # `x y`; NWPU-Crowd's truth adds two radii and a size level


@dataclass(frozen=True, eq=False)
class Prediction:
    """Another model's output for one image."""

    image_id: str  # as the file states it: a path, a name or a number
    count: float
    points: FloatArray | None = None  # (N, 2): x, y in pixels of the upright image
    prediction_interval: tuple[float, float] | None = None


def read_lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig").split("\n")


def check_prediction(prediction: Prediction) -> Prediction:
    if not all(map(math.isfinite, (prediction.count, *(prediction.prediction_interval or ())))):
        raise DatasetError(f"{prediction.image_id}: the count or its interval is NaN or infinite")
    if prediction.points is not None and not (np.abs(prediction.points) < MAX_COORDINATE).all():
        raise DatasetError(f"{prediction.image_id}: a coordinate is NaN, infinite or over {MAX_COORDINATE:,.0f}")
    return prediction


def parse_record(record: Mapping[str, Any]) -> Prediction:
    if "error" in record:
        raise ValueError(f"{record['image_path']} has an error in place of a count: {record['error']}")
    points = np.array(record["points"], float).reshape(len(record["points"]), 2) if "points" in record else None
    count = record["count"] if "count" in record or points is None else len(points)
    interval = record.get("prediction_interval")
    return Prediction(
        str(record["image_path"]), float(count), points, interval and (float(interval[0]), float(interval[1]))
    )


def parse_json_lines(lines: Sequence[str]) -> list[Prediction] | None:
    numbered_lines = [(number, line) for number, line in enumerate(lines, start=1) if line.strip()]
    if not (numbered_lines and numbered_lines[0][1].startswith("{") and '"image_path"' in numbered_lines[0][1]):
        return None
    predictions = []
    for line_number, line in numbered_lines:
        try:
            predictions.append(parse_record(json.loads(line)))
        except STRUCTURE_ERRORS as error:
            cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
            raise DatasetError(f"line {line_number}: {cause}") from error
    return predictions


def parse_point_lines(lines: Sequence[str]) -> list[Prediction] | None:
    """Parse `id N x y ...` lines. Return None unless most lines have N points."""
    rows = [Row(number, cells) for number, line in enumerate(lines, start=1) if (cells := line.split())]

    def has_points(cells: Sequence[str], field_count: int) -> bool:
        return len(cells) > 1 and cells[1].isdecimal() and len(cells) == 2 + field_count * int(cells[1])

    for field_count in POINT_FIELD_COUNTS:
        lengths = [len(cells) for _, cells in rows if has_points(cells, field_count)]
        if 2 * len(lengths) >= len(rows) and max(lengths, default=0) > 2:
            break
    else:
        return None
    predictions = []
    for line_number, cells in rows:
        if not has_points(cells, field_count):
            raise DatasetError(f"line {line_number}: expected an id, N, and {field_count} numbers for each of N points")
        values = parse_numbers(cells[2:], [line_number] * (len(cells) - 2), " ")
        predictions.append(Prediction(cells[0], int(cells[1]), np.reshape(values, (-1, field_count))[:, :2]))
    return predictions


def parse_column(rows: Sequence[Row], index: int, delimiter: str) -> list[float]:
    for line_number, cells in rows:
        if index >= len(cells) or not is_number(cells[index]):
            raise DatasetError(f"line {line_number}: expected a number in column {index + 1}: {', '.join(cells)}")
    return parse_numbers([row.cells[index] for row in rows], (row.line_number for row in rows), delimiter)


def parse_count_table(lines: Sequence[str]) -> list[Prediction] | None:
    """Parse a table with an image and a count column, or `id count` rows without a header."""
    first_line = next((line for line in lines if line.strip() and not line.startswith("#")), "")
    delimiter = next((delimiter for delimiter in DELIMITERS if delimiter in first_line), ",")
    rows = [row for row in split_rows(lines, delimiter) if len(row.cells) > 1 or not is_comment(row)]
    header = [normalize_header(cell) for cell in rows[0].cells] if rows else []
    image_index = next((header.index(name) for name in IMAGE_HEADERS if name in header), None)
    count_index = next((header.index(name) for name in COUNT_HEADERS if name in header), None)
    if len(header) == 2 and is_number(rows[0].cells[1]):
        image_index, count_index = 0, 1
    elif image_index is None or count_index is None or COORDINATE_HEADERS.intersection(header):
        return None
    else:
        rows = rows[1:]
    for line_number, cells in rows:
        if not image_index < len(cells) <= len(header):
            raise DatasetError(f"line {line_number}: {len(cells)} cells where {len(header)} are expected")
    counts = parse_column(rows, count_index, delimiter)
    interval_indices = [header.index(name) for name in INTERVAL_HEADERS if name in header]
    intervals: Sequence[tuple[float, float] | None] = [None] * len(rows)
    if len(interval_indices) == 2 and any(any(row.cells[interval_indices[0] :][:1]) for row in rows):
        lows, highs = (parse_column(rows, index, delimiter) for index in interval_indices)
        intervals = list(zip(lows, highs, strict=True))
    return [
        Prediction(row.cells[image_index], count, None, interval)
        for row, count, interval in zip(rows, counts, intervals, strict=True)
    ]


def read_prediction_file(path: Path) -> list[Prediction] | None:
    """Return the predictions of `path`, or None if it is in none of these formats. Errors do not name the file."""
    if path.suffix.lower() not in TEXT_SUFFIXES:
        return None
    lines = read_lines(path)
    predictions = parse_json_lines(lines)
    if predictions is None and "json" not in path.suffix.lower():
        predictions = parse_point_lines(lines) or parse_count_table(lines)
    return predictions and list(map(check_prediction, predictions))
