"""patches.csv, which the reviewer fills in with a spreadsheet."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from crowdtally.csv_rows import escape_path
from crowdtally.datasets.readers.numbers import clean_number
from crowdtally.datasets.readers.rows import Row, split_rows
from crowdtally.errors import CrowdtallyError
from crowdtally.files import write_atomically
from crowdtally.survey.verification.check import Check
from crowdtally.survey.verification.estimation import MAX_PATCH_HEAD_COUNT

TABLE_NAME = "patches.csv"
BOX_COLUMNS = ("left", "top", "right", "bottom")
COLUMNS = ("patch", "image", *BOX_COLUMNS, "count")
UNCOUNTABLE_PATTERN = re.compile(r"\?+|n/?a|uncountable|(cannot|can't) count", re.IGNORECASE)
# Three digits after a separator may be decimals or thousands, so such a count is refused.
INTEGER_PATTERN = re.compile(r"\+?(\d{1,9})(?:[.,](?!000$)0*)?")


class Table(NamedTuple):
    delimiter: str
    header: list[str]  # in lower case
    row_numbers: set[int]  # the patches that have a row
    counts: dict[int, int | None]


def parse_integer(cell: str) -> int | None:
    match = INTEGER_PATTERN.fullmatch(clean_number(cell))
    return int(match[1]) if match else None


def parse_count(cell: str) -> int | None:
    count = parse_integer(cell)
    if not UNCOUNTABLE_PATTERN.fullmatch(cell) and (count is None or count > MAX_PATCH_HEAD_COUNT):
        raise CrowdtallyError(
            f"the count is {cell!r}; expected a whole number from 0 to {MAX_PATCH_HEAD_COUNT} without separators, "
            "or ? for a patch that cannot be counted"
        )
    return count


def find_header(lines: list[str]) -> tuple[str, list[str], list[Row]]:
    """Return the delimiter, the header, and the rows under it."""
    for delimiter in ",;\t":
        rows = split_rows(lines, delimiter)
        for row in rows:
            header = [cell.lower() for cell in row.cells]
            if "patch" in header and "count" in header:
                if header.count("patch") + header.count("count") > 2:
                    raise CrowdtallyError(f"line {row.line_number}: `patch` or `count` names two columns; rename one")
                all_rows = split_rows(lines, delimiter, check_quotes=True)
                return delimiter, header, [other for other in all_rows if other.line_number > row.line_number]
    raise CrowdtallyError('no header with the columns `patch` and `count`; keep it, and save the file as "CSV UTF-8"')


def identify_patch(cells: dict[str, str], check: Check) -> int | None:
    """Return the number of a row's patch, or None for a row of another kind: a total, a note or a repeated header."""
    number = parse_integer(cells.get("patch", ""))
    if number is None and all(parse_integer(cells.get(column, "")) is None for column in BOX_COLUMNS):
        return None
    if number is None or not 1 <= number <= check.listed_patch_count:
        raise CrowdtallyError(f"the patch is {cells.get('patch', '')!r}; expected 1 to {check.listed_patch_count}")
    for column, expected in zip(BOX_COLUMNS, check.patches[number - 1].box, strict=True):
        cell = cells.get(column)
        if cell and expected not in (parse_integer(cell), parse_integer(re.sub(r"[.,](?=\d{3})", "", cell))):
            raise CrowdtallyError(
                f"patch {number} has {column} {cell!r}, expected {expected}: the row is from another check, or only "
                "some columns were sorted"
            )
    return number


def add_row(table: Table, row: Row, check: Check) -> None:
    cells = dict(zip(table.header, row.cells, strict=False))
    if (number := identify_patch(cells, check)) is None:
        return
    if table.header[-1] == "count" and "".join(row.cells[len(table.header) :][:1]).isdigit():
        raise CrowdtallyError("a second number follows the count; delete it, or give its column a header")
    table.row_numbers.add(number)
    if cell := cells.get("count"):
        count = parse_count(cell)
        if table.counts.setdefault(number, count) != count:
            raise CrowdtallyError(f"patch {number} has another count in an earlier row; keep one")


def read_table(path: Path, check: Check) -> Table:
    """Read the counts. Rows may be in any order or missing, and other columns may be in any encoding."""
    lines, location = path.read_text(encoding="utf-8-sig", errors="replace").split("\n"), str(path)
    try:
        delimiter, header, rows = find_header(lines)
        table = Table(delimiter, header, set(), {})
        for row in rows:
            location = f"{path}: line {row.line_number}"
            add_row(table, row, check)
    except CrowdtallyError as error:
        raise CrowdtallyError(f"{location}: {error}") from error
    return table


def extend_table(path: Path, check: Check) -> None:
    """Append a row for each listed patch that has none, in the file's own layout. Its bytes are kept."""
    content = path.read_bytes() if path.exists() else b""
    table = read_table(path, check) if content else Table(",", list(COLUMNS), set(), {})
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, table.header, extrasaction="ignore", delimiter=table.delimiter)
    if not content:
        writer.writeheader()
    for number, patch in enumerate(check.patches[: check.listed_patch_count], 1):
        if number not in table.row_numbers:
            image = check.images[patch.image_index]
            image_path = escape_path(image.name if image.timestamp is None else image.path)
            writer.writerow(dict(zip(COLUMNS, (number, image_path, *patch.box, ""), strict=True)))
    if addition := buffer.getvalue().encode(errors="surrogateescape"):
        separator = b"\r\n" if content and not content.endswith((b"\n", b"\r")) else b""
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content + separator + addition)
