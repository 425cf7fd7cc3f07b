"""The CSV files that the page downloads."""

import csv
import io
from collections import Counter

import numpy as np
from pydantic import FiniteFloat

from crowdtally.csv_rows import build_header, build_row
from crowdtally.datasets.writers import DEFAULT_CLASS, LabelledImage, format_csv
from crowdtally.errors import UsageError
from crowdtally.web.schemas import CountSummary, Failure, Schema


class CountTable(Schema):
    records: list[CountSummary | Failure]


class ImageLabels(Schema):
    name: str
    size: tuple[int, int]
    points: list[tuple[FiniteFloat, FiniteFloat]]


class LabelTable(Schema):
    images: list[ImageLabels]


def format_counts(table: CountTable) -> str:
    """Return the rows of `count --csv`, without the columns that it needs to resume a run."""
    records = [record.model_dump() for record in table.records]
    zone_names = dict.fromkeys(name for record in records for name in record.get("zones", ()))
    buffer = io.StringIO()
    csv.writer(buffer).writerows([build_header(zone_names), *(build_row(record, zone_names) for record in records)])
    return buffer.getvalue()


def format_labels(table: LabelTable) -> str:
    """Return an `image,x,y` table. An image without points has one row, with empty x and y."""
    for name, photo_count in Counter(image.name for image in table.images).items():
        if photo_count > 1:
            raise UsageError(
                f"{photo_count} labelled photos are named {name!r}, so their points would be mixed; "
                "include one at a time in the labels"
            )
    images = [
        LabelledImage(image.name, image.size, np.reshape(image.points, (-1, 2)), [DEFAULT_CLASS] * len(image.points))
        for image in table.images
    ]
    return format_csv(images, image_directory="")
