"""Tables of points, with or without a header, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from crowdtally.datasets.annotation import Instance, LabelFile, UnrecognizedFileError, build_annotation
from crowdtally.datasets.file_index import detect_split, is_image_path
from crowdtally.datasets.readers.numbers import is_number, parse_numbers
from crowdtally.datasets.readers.via import read_via_rows
from crowdtally.errors import DatasetError

DELIMITERS = ("\t", ";", "|", " ", ",")  # the comma is last, because it is also a decimal mark
MAX_TITLE_ROWS = 50
SPREADSHEET_ERROR_PATTERN = re.compile(r"#[A-Z/0]+[!?]|#N/A")
TOTAL_PATTERN = re.compile(r"(grand )?(total|sum)s?:?", re.IGNORECASE)
# Header cells are compared in lower case, without punctuation. The first name that is present wins.
COLUMN_NAMES = {
    "image": (
        *("image", "imagepath", "imagename", "imagefile", "filename", "filepath", "file", "path"),
        *("img", "photo", "picture", "imageid", "frame", "name"),
    ),
    "x": ("x", "xpx", "xpixel", "xpixels", "cx", "centerx", "centrex", "xcenter", "xcoord", "xcoordinate", "posx"),
    "y": ("y", "ypx", "ypixel", "ypixels", "cy", "centery", "centrey", "ycenter", "ycoord", "ycoordinate", "posy"),
    "class": ("class", "classname", "label", "category", "species"),
    "split": ("split", "subset"),
    "source": ("source",),
    "shape": ("regionshapeattributes",),
    "attributes": ("regionattributes",),
}


class Row(NamedTuple):
    line_number: int
    cells: list[str]  # stripped, without trailing empty cells


class Table(NamedTuple):
    delimiter: str
    columns: dict[str, int]
    column_count: int
    rows: list[Row]


def split_rows(lines: Sequence[str], delimiter: str) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip(" ") for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for raw_cells in reader:
        cells = [cell.strip() for cell in raw_cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(reader.line_num, cells)


def match_header(row: Row) -> dict[str, int] | None:
    """Return the index of each known column, if `row` is a header."""
    names = [re.sub(r"[\W_]", "", cell).lower() for cell in row.cells]
    matches = {key: next((name for name in aliases if name in names), None) for key, aliases in COLUMN_NAMES.items()}
    columns = {key: names.index(name) for key, name in matches.items() if name}
    if not ({"x", "y"} <= columns.keys() or {"image", "shape"} <= columns.keys()):
        return None
    for name in matches.values():
        if name and names.count(name) > 1:
            raise DatasetError(f"line {row.line_number}: the header has several columns named {name!r}")
    return columns


def parse_table_with_header(lines: Sequence[str]) -> Table | None:
    for delimiter in sorted(DELIMITERS, key=lambda delimiter: delimiter == " "):  # "x, y" is separated by a comma
        for index, row in enumerate(islice(split_rows(lines[: 20 * MAX_TITLE_ROWS], delimiter), MAX_TITLE_ROWS)):
            has_comment_mark = delimiter == " " and row.cells[0] == "#"
            header = Row(row.line_number, row.cells[1:]) if has_comment_mark else row
            if (columns := match_header(header)) and not (delimiter == " " and len(header.cells) > len(columns) + 1):
                rows = [
                    item for item in islice(split_rows(lines, delimiter), index + 1, None) if item.cells != row.cells
                ]
                return Table(delimiter, columns, len(header.cells), rows)
    return None


def is_data_row(row: Row) -> bool:
    """Return whether `row` is numbers, or an image name and two numbers."""
    if len(row.cells) == 3 and is_image_path(PurePosixPath(row.cells[0])):
        return all(map(is_number, row.cells[1:]))
    return len(row.cells) >= 2 and all(map(is_number, row.cells))


def is_comment(row: Row) -> bool:
    return row.cells[0].startswith("#") and not SPREADSHEET_ERROR_PATTERN.fullmatch(row.cells[0])


def is_damaged_row(row: Row, column_count: int) -> bool:
    """Return whether a row above the first valid one is data with a typing error, rather than a title."""
    first, last = row.cells[0], row.cells[-1]
    return (
        is_number(first) or is_image_path(PurePosixPath(first)) or (len(row.cells) >= column_count and is_number(last))
    )


def parse_table_without_header(lines: Sequence[str]) -> Table:
    for delimiter in DELIMITERS:
        rows = [row for row in split_rows(lines, delimiter) if is_data_row(row) or not is_comment(row)]
        start = next((index for index, row in enumerate(rows[:MAX_TITLE_ROWS]) if is_data_row(row)), None)
        if start is None:
            continue
        cells = rows[start].cells
        has_names = not is_number(cells[0])
        titles = [row for row in rows[:start] if not is_damaged_row(row, len(cells))]
        if titles and len(titles[-1].cells) == len(cells) and is_column_header(titles[-1]):
            raise UnrecognizedFileError(f"the header {', '.join(titles[-1].cells)} has no columns named x and y")
        if len(cells) > 3:
            raise UnrecognizedFileError(f"{len(cells)} columns and no header; add a header that names x and y")
        is_count_line = start > 0 and rows[0].cells == [str(len(rows) - 1)]
        rows = [row for row in rows[is_count_line:] if row not in titles]
        return Table(delimiter, {"image": 0, "x": 1, "y": 2} if has_names else {"x": 0, "y": 1}, len(cells), rows)
    raise UnrecognizedFileError("found neither a header with the columns x and y nor rows of coordinates")


def is_column_header(row: Row) -> bool:
    """Return whether a row above the data names columns, which may not be in the order x, y."""
    return bool(re.search(r"\b(row|col|axis|lat|lon|top|left)|\b[xy]\b", " ".join(row.cells), re.IGNORECASE))


def check_first_column(values: Sequence[str]) -> None:
    """Refuse three unnamed columns whose first is a row number or a constant, and so not x."""
    if len(values) >= 3 and all(value.isdecimal() for value in values):
        steps = {int(second) - int(first) for first, second in pairwise(values)}
        if steps <= {0, 1} and int(values[0]) <= 1:
            raise DatasetError("3 columns and no header are ambiguous: id,x,y or x,y,distance; add a header")


def read_table(path: Path, lines: Sequence[str]) -> LabelFile:
    csv.field_size_limit(2**31 - 1)
    table = parse_table_with_header(lines)
    if table is None:
        table = parse_table_without_header(lines)
        if table.column_count == 3 and "image" not in table.columns:
            check_first_column([row.cells[0] for row in table.rows])
    records: list[tuple[int, dict[str, str]]] = []
    for line_number, cells in table.rows:
        if len(cells) > table.column_count:
            raise DatasetError(
                f"line {line_number}: {len(cells)} cells where {table.column_count} are expected; "
                f"put quotes around a value that contains {table.delimiter!r}"
            )
        record = {key: cells[index] if index < len(cells) else "" for key, index in table.columns.items()}
        is_total = line_number == table.rows[-1].line_number and len(records) > 0 and TOTAL_PATTERN.fullmatch(cells[0])
        if not (is_total or (len(cells) == 1 and is_comment(Row(line_number, cells)))):
            records.append((line_number, record))
    if "shape" in table.columns:
        return read_via_rows(path, [record for _, record in records])
    return group_records(path, records, table)


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that keeps a spreadsheet from reading a cell as a formula."""
    return re.sub(r"^'(?=[=+\-@])", "", cell)


def group_records(path: Path, records: Sequence[tuple[int, dict[str, str]]], table: Table) -> LabelFile:
    """Return one annotation per image. A row whose x and y are both empty lists an image without adding a point."""
    cells = [(line, record[key]) for line, record in records if record["x"] or record["y"] for key in "xy"]
    coordinates = iter(parse_numbers(cells, table.delimiter))
    has_names = "image" in table.columns
    instances: dict[tuple[str | None, str], list[Instance]] = {} if has_names else {(None, ""): []}
    marks: dict[tuple[str | None, str], set[str]] = {}
    for line_number, record in records:
        has_point = bool(record["x"] or record["y"])
        if has_names and not record["image"]:
            if has_point:
                raise DatasetError(f"line {line_number}: the image cell is empty; name the image in every row")
            continue
        key = (unescape_cell(record["image"]), record.get("split", "").lower()) if has_names else (None, "")
        image_instances = instances.setdefault(key, [])
        marks.setdefault(key, set()).add(record.get("source", ""))
        if has_point:
            image_instances.append(
                Instance(next(coordinates), next(coordinates), unescape_cell(record.get("class", "")))
            )
    annotations = [
        build_annotation(path, items, marks.get(key, ()), image_name=key[0], split_name=detect_split([key[1]]))
        for key, items in instances.items()
    ]
    return LabelFile("table" if has_names else "text", annotations)
