"""The CSV files that the page downloads."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Sequence

from pydantic import FiniteFloat

from crowdtally.batch.rows import build_header, build_row, escape_cell
from crowdtally.errors import UsageError
from crowdtally.web.schemas import CountSummary, Failure, Schema


class CountTable(Schema):
    records: list[CountSummary | Failure]


class ImageLabels(Schema):
    name: str
    points: list[tuple[FiniteFloat, FiniteFloat]]


class LabelTable(Schema):
    images: list[ImageLabels]


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue()


def format_counts(table: CountTable) -> str:
    """Return what `count --csv` writes."""
    records = [record.model_dump() for record in table.records]
    zone_names = dict.fromkeys(name for record in records for name in record.get("zones", ()))
    return format_csv([build_header(zone_names), *(build_row(record, zone_names) for record in records)])


def format_labels(table: LabelTable) -> str:
    """Return an `image,x,y` table. An image with nobody has one row, with empty x and y."""
    for name, photo_count in Counter(image.name for image in table.images).items():
        if photo_count > 1:
            raise UsageError(
                f"{photo_count} labelled photos are named {name!r}, so their points would be mixed; "
                "include one at a time in the labels"
            )
    rows: list[Sequence[object]] = [("image", "x", "y")]
    for image in table.images:
        # "./" keeps a name like "=1.jpg" from being a spreadsheet formula, and it is still the same relative path.
        name = image.name if escape_cell(image.name) == image.name else f"./{image.name}"
        rows += [(name, *point) for point in image.points] or [(name, "", "")]
    return format_csv(rows)
