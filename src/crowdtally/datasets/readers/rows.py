"""Lines of delimited text to rows of cells."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from crowdtally.datasets.readers.numbers import is_number
from crowdtally.errors import DatasetError

SPREADSHEET_ERROR_PATTERN = re.compile(r"#[A-Z/0]+[!?]|#N/A")


class Row(NamedTuple):
    line_number: int
    cells: list[str]  # stripped, without trailing empty cells


def is_comment(row: Row) -> bool:
    return row.cells[0].startswith("#") and not SPREADSHEET_ERROR_PATTERN.fullmatch(row.cells[0])


def has_unclosed_quote(lines: Sequence[str], delimiter: str) -> bool:
    """Return whether a cell of the one record in `lines` holds a line with coordinates, which is then another row."""
    cells = next(csv.reader([f"{line}\n" for line in lines], delimiter=delimiter, skipinitialspace=True))
    quoted_lines = [line for cell in cells if "\n" in cell for line in cell.split("\n")]
    return any(sum(is_number(part.strip()) for part in line.split(delimiter)) >= 2 for line in quoted_lines)


def split_rows(lines: Sequence[str], delimiter: str, *, check_quotes: bool = False) -> Iterator[Row]:
    """Yield the rows that are not empty. A quoted cell may span lines; `check_quotes` refuses one that holds rows."""
    csv.field_size_limit(2**31 - 1)
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip(" ") for line in lines]
    # The extra line makes a quote that is still open on the last line span lines too.
    reader = csv.reader(chain(lines, [""]), delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    for raw_cells in reader:
        is_multiline = check_quotes and reader.line_num > line_number
        if is_multiline and (
            reader.line_num > len(lines) or has_unclosed_quote(lines[line_number - 1 : reader.line_num], delimiter)
        ):
            raise DatasetError(f"line {line_number}: a quote is not closed, so its cell includes the later rows")
        cells = [cell.strip() for cell in raw_cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line_number, cells)
        line_number = reader.line_num + 1
