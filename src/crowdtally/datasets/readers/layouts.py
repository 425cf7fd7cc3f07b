"""Finds a table's delimiter, its first data row and the role of each column."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from crowdtally.datasets.annotation import UnrecognizedFileError
from crowdtally.datasets.readers.columns import (
    AMBIGUOUS_NAMES,
    ColumnSelection,
    check_unique_names,
    match_aliases,
    match_header,
    normalize_header,
    select_geometry,
)
from crowdtally.datasets.readers.numbers import is_number
from crowdtally.datasets.readers.rows import Row, is_comment, split_rows
from crowdtally.errors import DatasetError
from crowdtally.images.discovery import has_image_suffix

DELIMITERS = ("\t", ";", "|", " ", ",")  # the comma is last, because it is also a decimal mark
SAMPLE_ROW_COUNT = 50
SAMPLE_LINE_COUNT = 1000
# The tables without a header that have one reading, by the types of their cells: Image name, Number or Text.
HEADERLESS_COLUMNS = {
    "NN": "x,y",
    "NNN": "x,y,distance",  # only if the first column cannot be an id: see `check_first_column`
    "INN": "image,x,y",
    "[NT]NNINN": "class,x,y,image,image_width,image_height",  # make-sense
    "[NT]NNNNINN": "class,left,top,width,height,image,image_width,image_height",  # make-sense
}
PANDAS_HEADERS = (["0", "1"], ["", "0", "1"])
ROBOFLOW_FILE_NAME, ROBOFLOW_COLUMNS = "_annotations.csv", {"INNNN[NT]": "image,left,top,right,bottom,class"}


class Table(NamedTuple):
    delimiter: str
    columns: dict[str, int]  # the index of each role
    column_count: int
    rows: list[Row]
    header: Sequence[str] = ()


def strip_imagej_suffix(cell: str) -> str:
    """Return the image in a label of ImageJ's Results, which appends `:ROI name` and `:slice`."""
    match = re.match(r"(.*?\.\w{3,4}):", cell)
    return match[1] if match and has_image_suffix(match[1]) else cell


def classify_cells(row: Row) -> str:
    return "".join(
        "N" if is_number(cell) else "I" if has_image_suffix(strip_imagej_suffix(cell)) else "T" for cell in row.cells
    )


def sample_rows(lines: Sequence[str], delimiter: str) -> list[Row]:
    return list(islice(split_rows(lines[:SAMPLE_LINE_COUNT], delimiter), SAMPLE_ROW_COUNT))


def assign_columns(header: Sequence[str], rows: Sequence[Row], names_by_role: Mapping[str, str]) -> dict[str, int]:
    """Return the roles of a header, with those that depend on the cells: `name`, `Label` or any other of images."""
    columns = match_header(header, names_by_role) or {}
    names = [normalize_header(cell) for cell in header]
    has_images = "image" in columns and names[columns["image"]] != "frame"  # which may be an index in a stack
    if not has_images and "image" not in names_by_role:
        cell_types = [classify_cells(row)[: len(header)] for row in rows[:SAMPLE_ROW_COUNT]]
        first_name_index = 0 if names[0] == "name" and "image" not in columns and 0 not in columns.values() else None
        image_index = next((types.index("I") for types in cell_types if "I" in types), first_name_index)
        if image_index is not None:
            other_cells = ["" if index == image_index else cell for index, cell in enumerate(header)]
            columns = (match_header(other_cells, names_by_role) or {}) | {"image": image_index}
    if "name" in names and names.index("name") not in columns.values() and "class" not in {*columns, *names_by_role}:
        columns["class"] = names.index("name")
    return columns


def find_table_with_header(lines: Sequence[str], names_by_role: Mapping[str, str]) -> Table | None:
    for delimiter in sorted(DELIMITERS, key=lambda delimiter: delimiter == " "):  # "x, y" is separated by a comma
        for row in sample_rows(lines, delimiter):
            header = row.cells[1:] if delimiter == " " and row.cells[0] == "#" else row.cells
            columns = match_header(header, names_by_role)
            if not columns or (delimiter == " " and not names_by_role and len(header) > 2 * len(columns)):
                continue  # a sentence may contain the words x and y
            if not select_geometry(names_by_role):
                for cause in filter(None, (AMBIGUOUS_NAMES.get(normalize_header(cell)) for cell in header)):
                    raise UnrecognizedFileError(f"line {row.line_number}: {cause}")
            check_unique_names(header, columns, row.line_number)
            rows = [
                item
                for item in split_rows(lines, delimiter, check_quotes=True)
                if item.line_number > row.line_number and item.cells != row.cells
            ]
            return Table(delimiter, assign_columns(header, rows, names_by_role), len(header), rows, header)
    return None


def find_data_rows(lines: Sequence[str], score_row: Callable[[str], int]) -> tuple[Table, str] | None:
    """Return a table without roles, and its commonest cell types. `score_row` rates cell types; 0 is not data."""
    samples = {delimiter: list(map(classify_cells, sample_rows(lines, delimiter))) for delimiter in DELIMITERS}
    delimiter = max(DELIMITERS, key=lambda delimiter: sum(map(score_row, samples[delimiter])))
    type_counts = Counter(filter(score_row, samples[delimiter]))
    if not type_counts:
        return None
    cell_types = max(type_counts, key=lambda types: (score_row(types), type_counts[types]))
    rows = [
        row
        for row in split_rows(lines, delimiter, check_quotes=True)
        if not is_comment(row) or (len(row.cells) == len(cell_types) and score_row(classify_cells(row)))
    ]
    if rows and rows[0].cells == [str(len(rows) - 1)]:  # a first line that counts the points
        del rows[0]
    header: Sequence[str] = ()
    title_count = 0
    for row in rows[:SAMPLE_ROW_COUNT]:
        types = classify_cells(row)
        has_full_width = len(types) == len(cell_types) or (delimiter != " " and len(types) > len(cell_types))
        if score_row(types) or types[0] != "T" or (has_full_width and types.strip("T")):
            break  # a row with an invalid number is data too, so that it is reported
        header, title_count = row.cells if has_full_width else header, title_count + 1
    return Table(delimiter, {}, max(len(header), len(cell_types)), rows[title_count:], header), cell_types


def find_selected_table(lines: Sequence[str], selection: ColumnSelection) -> Table:
    """Return the table whose columns `--columns` gives by index. Its own header, if any, is skipped."""
    columns = selection.indices_by_role
    indices = [columns[role] for role in select_geometry(columns)]
    result = find_data_rows(lines, lambda types: all(types[index : index + 1] == "N" for index in indices))
    if result is None:
        table = find_table_with_header(lines, {})
        if table and not any("N" in classify_cells(row) for row in table.rows):  # it lists no point
            return table
        numbers = ", ".join(str(index + 1) for index in indices)
        raise UnrecognizedFileError(f"no row has numbers in the columns {numbers}, which --columns selects")
    table = result[0]
    if table.column_count > (selection.column_count or table.column_count):
        raise UnrecognizedFileError(f"--columns lists {selection.column_count} columns of {table.column_count}")
    return table._replace(columns=columns, column_count=selection.column_count or table.column_count)


def suggest_columns(cell_types: str) -> str:
    """Return the `--columns` values that are the usual readings of a row."""
    run = max(re.finditer("N+", cell_types), key=lambda match: len(match[0]))
    names = ["image" if cell_type == "I" else "_" for cell_type in cell_types]
    if cell_types.count("T") == 1:
        names[cell_types.index("T")] = "class"
    readings = {2: ("x,y", "y,x"), 3: ("id,x,y", "x,y,_")}.get(len(run[0]))
    return " or ".join(
        "--columns " + ",".join([*names[: run.start()], reading, *names[run.start() + reading.count(",") + 1 :]])
        for reading in readings or ("left,top,right,bottom", "left,top,width,height")
    )


def check_first_column(table: Table) -> None:
    """Refuse three columns of numbers unless the first has a fraction, which no id, class or frame index has."""
    if not any(re.search(r"[.,]\d*[1-9]", row.cells[0]) and "e+" not in row.cells[0] for row in table.rows):
        raise DatasetError(
            "3 columns and no header are ambiguous: id,x,y or x,y,distance; "
            f"add a header, or pass {suggest_columns('NNN')}"
        )


def find_table_without_header(path: Path, lines: Sequence[str]) -> Table:
    known_columns = HEADERLESS_COLUMNS | (ROBOFLOW_COLUMNS if path.name == ROBOFLOW_FILE_NAME else {})

    def get_columns(cell_types: str) -> str | None:
        return next((names for pattern, names in known_columns.items() if re.fullmatch(pattern, cell_types)), None)

    result = find_data_rows(lines, lambda types: ("NN" in types) + bool(get_columns(types)))
    if result is None:
        raise UnrecognizedFileError("found neither a header with the columns x and y nor rows of coordinates")
    table, cell_types = result
    names = get_columns(cell_types)
    if table.header or not names:
        cause = f"{len(cell_types)} columns and no header are ambiguous"
        if table.header:
            cause = f"the header {', '.join(table.header):.200} has no columns named x and y"
        suggestion = suggest_columns(cell_types.ljust(table.column_count, "_"))
        raise UnrecognizedFileError(f"{cause}; name the columns in order, such as {suggestion}")
    if table.rows[0].cells in PANDAS_HEADERS and table.rows[1:]:
        raise DatasetError(
            f"line {table.rows[0].line_number}: 0,1 is ambiguous: "
            "pass --columns x=0,y=1 if it is pandas' header, or --columns x,y if it is a point"
        )
    if cell_types == "NNN":
        check_first_column(table)
    return table._replace(columns=match_aliases(names.split(",")))


def find_table(path: Path, lines: Sequence[str], selection: ColumnSelection | None) -> Table:
    if selection is None:
        return find_table_with_header(lines, {}) or find_table_without_header(path, lines)
    if selection.indices_by_role:
        return find_selected_table(lines, selection)
    if table := find_table_with_header(lines, selection.names_by_role):
        return table
    names = ", ".join(repr(name) for name in selection.names_by_role.values() if name)
    raise UnrecognizedFileError(f"no header has both the coordinates and the columns that --columns names: {names}")
