"""LabelMe: one JSON file per image."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crowdtally.datasets.annotation import Instance, LabelFile, build_annotation, convert_box, parse_image_size
from crowdtally.datasets.file_index import detect_split


def read_labelme(path: Path, document: Mapping[str, Any]) -> LabelFile:
    instances = []
    for shape in document["shapes"]:
        if shape.get("shape_type") == "point":
            instances += [Instance(x, y, shape["label"]) for x, y in shape["points"]]
        elif shape.get("shape_type") == "rectangle":
            xs, ys = zip(*((float(x), float(y)) for x, y in shape["points"]), strict=True)
            instances.append(convert_box(min(xs), min(ys), max(xs), max(ys), shape["label"]))
    annotation = build_annotation(
        path,
        instances,
        [flag for flag, is_set in (document.get("flags") or {}).items() if is_set],
        image_name=document.get("imagePath") or None,
        image_size=parse_image_size(document.get("imageWidth"), document.get("imageHeight")),
        embedded_image=document.get("imageData"),
        split_name=detect_split([str(document.get("split"))]),
        has_optional_boxes=True,
    )
    return LabelFile("LabelMe", [annotation])
