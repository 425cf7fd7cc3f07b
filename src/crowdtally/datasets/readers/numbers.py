"""Numbers as spreadsheets write them: a decimal point or comma, with or without thousands separators."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress

from crowdtally.errors import DatasetError

PLAIN_PATTERN = re.compile(r"[-+0-9.e]*")
GROUPING_PATTERN = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
NUMBER_PATTERN = re.compile(r"[-+]?(?:(?:\d[\d.,]*|[.,]\d+)(?<!,)(?:e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
# No image is 100,000 pixels wide, so 123,456 has a decimal comma, while 1,234 may be either.
AMBIGUOUS_PATTERN = re.compile(r"[-+]?[1-9]\d?[.,]\d{3}")
DECIMAL_PATTERNS = {
    ".": re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d*)(?:\.\d*)?(?:e[-+]?\d+)?|[-+]?(?:nan|inf)", re.IGNORECASE),
    ",": re.compile(r"[-+]?(?:\d{1,3}(?:\.\d{3})+|\d*)(?:,\d*)?(?:e[-+]?\d+)?|[-+]?(?:nan|inf)", re.IGNORECASE),
}


def clean_number(cell: str) -> str:
    return GROUPING_PATTERN.sub("", unicodedata.normalize("NFKC", cell).lstrip("'").replace("\u2212", "-"))


def is_number(cell: str) -> bool:
    return NUMBER_PATTERN.fullmatch(clean_number(cell)) is not None


def detect_decimal_mark(cells: Sequence[tuple[int, str]], delimiter: str) -> str:
    ambiguous_cell = None
    for line_number, cell in cells:
        if AMBIGUOUS_PATTERN.fullmatch(cell):
            if "," in cell or delimiter == ";":
                ambiguous_cell = ambiguous_cell or (line_number, cell)
        elif (index := max(cell.rfind("."), cell.rfind(","))) >= 0:
            return cell[index]
    if ambiguous_cell:
        line_number, cell = ambiguous_cell
        raise DatasetError(
            f"line {line_number}: {cell!r} is ambiguous: its separator may mark decimals or thousands; "
            "save the coordinates with two decimals and no thousands separator"
        )
    return "."


def parse_numbers(texts: Sequence[str], line_numbers: Iterable[int], delimiter: str) -> list[float]:
    """Parse cells that share one decimal mark. `line_numbers` has one item per cell."""
    if delimiter != ";" and PLAIN_PATTERN.fullmatch("".join(texts)):
        with suppress(ValueError):  # the common case needs none of the checks below
            return list(map(float, texts))
    cells = [(line_number, clean_number(text)) for line_number, text in zip(line_numbers, texts, strict=True)]
    for line_number, cell in cells:
        if not NUMBER_PATTERN.fullmatch(cell):
            raise DatasetError(
                f"line {line_number}: expected a coordinate, found {repr(cell) if cell else 'an empty cell'}"
            )
    decimal_mark = detect_decimal_mark(cells, delimiter)
    grouping_mark = "," if decimal_mark == "." else "."
    for line_number, cell in cells:
        if not DECIMAL_PATTERNS[decimal_mark].fullmatch(cell):
            raise DatasetError(f"line {line_number}: {cell!r} does not use the file's decimal mark {decimal_mark!r}")
    return [float(cell.replace(grouping_mark, "").replace(decimal_mark, ".")) for _, cell in cells]
