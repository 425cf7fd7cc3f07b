"""VGG Image Annotator 1 and 2: JSON exports, projects and CSV exports."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from crowdtally.datasets.annotation import (
    Annotation,
    Instance,
    LabelFile,
    build_annotation,
    convert_box,
    convert_ellipse,
)
from crowdtally.datasets.readers.columns import ALIASES, normalize_header

CLASS_KEYS = (*ALIASES["class"].split(), "name")


def get_class_name(attributes: Mapping[str, Any]) -> str:
    """Return the attribute with a conventional name, else the first that has a value."""
    keys = sorted(attributes, key=lambda key: normalize_header(key) not in CLASS_KEYS)
    value = next((attributes[key] for key in keys if attributes[key]), "")
    if isinstance(value, dict):  # checkboxes
        return "+".join(name for name, is_checked in value.items() if is_checked)
    return str(value).strip()


def read_regions(path: Path, image_name: str, regions: Iterable[Mapping[str, Any]]) -> Annotation:
    instances = []
    for region in regions:
        shape, class_name = region["shape_attributes"], get_class_name(region.get("region_attributes") or {})
        if shape.get("name") == "point":
            instances.append(Instance(shape["cx"], shape["cy"], class_name))
        elif shape.get("name") == "rect":
            left, top = shape["x"], shape["y"]
            instances.append(convert_box(left, top, left + shape["width"], top + shape["height"], class_name))
        elif shape.get("name") in ("circle", "ellipse"):
            radii = (shape["r"], shape["r"]) if "r" in shape else (shape["rx"], shape["ry"])
            instances.append(convert_ellipse(shape["cx"], shape["cy"], *radii, class_name))
    return build_annotation(path, instances, image_name=image_name, has_optional_boxes=True)


def read_via(path: Path, document: Mapping[str, Any]) -> LabelFile:
    annotations = []
    for entry in document.get("_via_img_metadata", document).values():
        regions = entry["regions"]
        annotations.append(
            read_regions(path, entry["filename"], regions.values() if isinstance(regions, dict) else regions)
        )
    return LabelFile("VIA", annotations)


def read_via_rows(path: Path, rows: Iterable[Sequence[str]]) -> LabelFile:
    """Read rows of an image name, shape attributes and region attributes."""
    regions_by_image: dict[str, list[dict[str, Any]]] = {}
    for image_name, shape, attributes in rows:
        regions_by_image.setdefault(image_name, []).append(
            {"shape_attributes": json.loads(shape or "{}"), "region_attributes": json.loads(attributes or "{}")}
        )
    return LabelFile("VIA", [read_regions(path, name, regions) for name, regions in regions_by_image.items()])
