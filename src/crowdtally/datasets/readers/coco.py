"""COCO: keypoints or boxes, in one JSON file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from crowdtally.datasets.annotation import (
    Instance,
    LabelFile,
    UnrecognizedFileError,
    build_annotation,
    convert_box,
    parse_image_size,
)
from crowdtally.datasets.bodies import ESTIMATE_WARNING, locate_head
from crowdtally.datasets.file_index import detect_split
from crowdtally.errors import DatasetError

CROWD_WARNING = "a region marked iscrowd adds no point, so the true count is too low"


def read_object(record: Mapping[str, Any], category: Mapping[str, Any]) -> tuple[Instance | None, str | None]:
    """Return the point of one COCO annotation, and a warning."""
    if record.get("iscrowd"):
        return None, CROWD_WARNING
    class_name, box = category.get("name", str(record.get("category_id", ""))), None
    if record.get("bbox"):
        left, top, width, height = map(float, record["bbox"])
        box = convert_box(left, top, left + width, top + height, class_name)
    if not record.get("keypoints"):
        return box, None if box else "an annotation with neither keypoints nor bbox adds no point"
    keypoints = np.array(record["keypoints"], dtype=np.float64).reshape(-1, 3)
    head, is_estimate = locate_head(keypoints, category.get("keypoints") or (), class_name, box) or (None, False)
    return head, ESTIMATE_WARNING if is_estimate else None


def read_coco(path: Path, document: Mapping[str, Any]) -> LabelFile:
    if any("caption" in record or "segments_info" in record for record in document["annotations"][:1]):
        raise UnrecognizedFileError("COCO captions and panoptic segments hold no points")
    categories = {category["id"]: category for category in document.get("categories", ())}
    objects: dict[str, list[tuple[Instance | None, str | None]]] = {str(item["id"]): [] for item in document["images"]}
    if len(objects) < len(document["images"]):
        raise DatasetError("two images have the same id, so the image_id of their annotations is ambiguous")
    for record in document["annotations"]:
        if str(record["image_id"]) not in objects:
            raise DatasetError(f"an annotation has image_id {record['image_id']!r}, which no image has")
        objects[str(record["image_id"])].append(read_object(record, categories.get(record.get("category_id"), {})))
    info = document.get("info")
    annotations = [
        build_annotation(
            path,
            [instance for instance, _ in objects[str(image["id"])] if instance],
            [image.get("origin")],
            image_name=image["file_name"],
            image_directory=info.get("image_directory", "") if isinstance(info, dict) else "",
            image_size=parse_image_size(image.get("width"), image.get("height")),
            split_name=detect_split([str(image.get("split"))]),
            warnings=tuple(sorted({warning for _, warning in objects[str(image["id"])] if warning})),
        )
        for image in document["images"]
    ]
    return LabelFile("COCO", annotations)
