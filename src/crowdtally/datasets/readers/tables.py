"""Tables of points or boxes, with or without a header, as people, spreadsheets and labelling tools save them."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from crowdtally.arrays import FloatArray
from crowdtally.datasets.annotation import (
    Annotation,
    LabelFile,
    UnrecognizedFileError,
    has_valid_mark,
    parse_image_size,
)
from crowdtally.datasets.file_index import detect_split
from crowdtally.datasets.readers.columns import ColumnSelection, select_geometry
from crowdtally.datasets.readers.layouts import Table, find_table, strip_imagej_suffix
from crowdtally.datasets.readers.numbers import parse_numbers
from crowdtally.datasets.readers.rows import is_comment
from crowdtally.datasets.readers.via import read_via_rows
from crowdtally.errors import DatasetError

TOTAL_PATTERN = re.compile(r"(grand )?(total|sum)s?:?", re.IGNORECASE)
DOTDOTGOOSE_HEADER = ["survey id", "image"]
IMAGEJ_COLUMNS = {"Label", "Area", "Mean", "Slice", "Counter"}  # its Results also have an unnamed column, X and Y

type ImageKey = tuple[str | None, str]  # image name, split


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that keeps a spreadsheet from reading a cell as a formula."""
    return re.sub(r"^'(?=[=+\-@])", "", cell)


def select_data_rows(table: Table) -> Table:
    """Return `table` without comments and a final total."""
    rows = [row for row in table.rows if len(row.cells) > 1 or not is_comment(row)]
    for line_number, cells in rows:
        if len(cells) > table.column_count:
            raise DatasetError(
                f"line {line_number}: {len(cells)} cells where {table.column_count} are expected; "
                f"put quotes around a value that contains {table.delimiter!r}"
            )
    has_total = len(rows) > 1 and TOTAL_PATTERN.fullmatch(rows[-1].cells[0])
    return table._replace(rows=rows[:-1] if has_total else rows)


def get_cells(table: Table, role: str) -> list[str]:
    index = table.columns.get(role, table.column_count)
    return [cells[index] if index < len(cells) else "" for _, cells in table.rows]


def parse_values(table: Table, roles: Sequence[str]) -> tuple[FloatArray, list[bool]]:
    """Return one row of numbers per table row, and which rows have any. The other rows are zero."""
    cells_by_row = list(zip(*(get_cells(table, role) for role in roles), strict=True))
    has_values = list(map(any, cells_by_row))
    texts = [text for cells in cells_by_row if any(cells) for text in cells]
    line_numbers = (
        row.line_number for row, has_value in zip(table.rows, has_values, strict=True) if has_value for _ in roles
    )
    values = np.zeros((len(table.rows), len(roles)))
    values[np.array(has_values, bool)] = np.reshape(
        parse_numbers(texts, line_numbers, table.delimiter), (-1, len(roles))
    )
    return values, has_values


def convert_geometry(values: FloatArray, geometry: Sequence[str]) -> tuple[FloatArray, FloatArray | None]:
    """Return the points and, for boxes, their sizes. `x` and `y` beside a size are the top left corner."""
    origins, extents = values[:, :2], values[:, 2:]
    if len(geometry) == 2:
        return origins, None
    if "right" in geometry:
        return (origins + extents) / 2, np.abs(extents - origins)
    return origins if "center_x" in geometry else origins + extents / 2, np.abs(extents)


def group_rows(table: Table, has_points: Sequence[bool]) -> dict[ImageKey, list[int]]:
    """Return the row indices of each image. A row without coordinates lists an image and adds no point."""
    if "image" not in table.columns:
        return {(None, ""): list(range(len(table.rows)))}
    parse_name = cache(lambda cell: strip_imagej_suffix(unescape_cell(cell)))
    groups: dict[ImageKey, list[int]] = {}
    for index, (name, split) in enumerate(zip(get_cells(table, "image"), get_cells(table, "split"), strict=True)):
        if name:
            groups.setdefault((parse_name(name), split.lower()), []).append(index)
        elif has_points[index]:
            line_number = table.rows[index].line_number
            raise DatasetError(f"line {line_number}: the image cell is empty; name the image in every row")
    return groups


def build_annotations(
    path: Path, table: Table, *, ignores_orientation: bool, may_be_calibrated: bool
) -> list[Annotation]:
    geometry = select_geometry(table.columns)
    values, has_points = parse_values(table, geometry)
    points, box_sizes = convert_geometry(values, geometry)
    if box_sizes is not None:  # DeepForest lists an empty image with a box of zeros
        has_points = values.any(axis=1).tolist()
    is_normalized = box_sizes is not None and bool(box_sizes.any() and max(points.max(), box_sizes.max()) <= 1)
    image_sizes = None
    if {"image_width", "image_height"} <= table.columns.keys():
        image_sizes, _ = parse_values(table, ("image_width", "image_height"))
    class_names, marks = list(map(cache(unescape_cell), get_cells(table, "class"))), get_cells(table, "source")
    annotations = []
    for (image_name, split), row_indices in group_rows(table, has_points).items():
        indices = [index for index in row_indices if has_points[index]]
        annotation = Annotation(
            path,
            points[indices],
            image_name,
            box_sizes=box_sizes[indices] if box_sizes is not None and indices else None,
            class_names=tuple(class_names[index] for index in indices),
            image_size=parse_image_size(*image_sizes[indices[0]]) if image_sizes is not None and indices else None,
            is_normalized=is_normalized,
            ignores_orientation=ignores_orientation,
            may_be_calibrated=may_be_calibrated,
            may_repeat_image_size=geometry[2:] == ("width", "height") and geometry[0] == "x" and image_sizes is None,
            split_name=detect_split([split]),
            is_model_labelled=has_valid_mark(points[indices], {marks[index] for index in row_indices}),
        )
        annotations.append(annotation)
    return annotations


def read_table(path: Path, lines: Sequence[str], selection: ColumnSelection | None) -> LabelFile:
    table = select_data_rows(find_table(path, lines, selection))
    if "via_shape" in table.columns:
        roles = ("image", "via_shape", "via_attributes")
        return read_via_rows(path, zip(*(get_cells(table, role) for role in roles), strict=True))
    is_dotdotgoose = list(table.header[:2]) == DOTDOTGOOSE_HEADER
    if is_dotdotgoose and "class" not in table.header:
        raise UnrecognizedFileError("x and y in DotDotGoose's counts are map coordinates; export its points")
    is_imagej = {"", "X", "Y"} <= set(table.header) and not IMAGEJ_COLUMNS.isdisjoint(table.header)
    annotations = build_annotations(
        path, table, ignores_orientation=is_dotdotgoose or is_imagej, may_be_calibrated=is_imagej and not selection
    )
    return LabelFile("table" if "image" in table.columns else "text", annotations)
