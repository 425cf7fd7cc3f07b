"""LabelMe: one JSON file per image."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crowdtally.datasets.annotation import (
    Instance,
    LabelFile,
    build_annotation,
    convert_ellipse,
    convert_polygon,
    parse_image_size,
)
from crowdtally.datasets.file_index import detect_split


def read_shape(shape: Mapping[str, Any]) -> list[Instance]:
    shape_type = shape.get("shape_type")
    if shape_type == "point":
        return [Instance(x, y, shape["label"]) for x, y in shape["points"]]
    if shape_type in ("rectangle", "oriented_rectangle", "rotation"):  # the last is X-AnyLabeling's
        return [convert_polygon(shape["points"], shape["label"])]
    if shape_type == "circle":
        (x, y), perimeter_point = shape["points"]
        radius = math.dist((x, y), perimeter_point)
        return [convert_ellipse(x, y, radius, radius, shape["label"])]
    return []


def read_labelme(path: Path, document: Mapping[str, Any]) -> LabelFile:
    annotation = build_annotation(
        path,
        [instance for shape in document["shapes"] for instance in read_shape(shape)],
        [flag for flag, is_set in (document.get("flags") or {}).items() if is_set],
        image_name=document.get("imagePath") or None,
        image_size=parse_image_size(document.get("imageWidth"), document.get("imageHeight")),
        embedded_image=document.get("imageData"),
        split_name=detect_split([str(document.get("split"))]),
        has_optional_boxes=True,
    )
    return LabelFile("LabelMe", [annotation])
