"""VGG Image Annotator 1 and 2: JSON exports, projects and CSV exports."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from crowdtally.datasets.annotation import Annotation, Instance, LabelFile, build_annotation, convert_box

CLASS_KEYS = ("class", "label", "category", "species", "type", "name")


def get_class_name(attributes: Mapping[str, Any]) -> str:
    """Return the attribute with a conventional name, else the first that has a value."""
    keys = sorted(attributes, key=lambda key: key.lower() not in CLASS_KEYS)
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
    return build_annotation(path, instances, image_name=image_name, has_optional_boxes=True)


def read_via(path: Path, document: Mapping[str, Any]) -> LabelFile:
    annotations = []
    for entry in document.get("_via_img_metadata", document).values():
        regions = entry["regions"]
        annotations.append(
            read_regions(path, entry["filename"], regions.values() if isinstance(regions, dict) else regions)
        )
    return LabelFile("VIA", annotations)


def read_via_rows(path: Path, records: Iterable[Mapping[str, str]]) -> LabelFile:
    regions_by_image: dict[str, list[dict[str, Any]]] = {}
    for record in records:
        regions_by_image.setdefault(record["image"], []).append(
            {
                "shape_attributes": json.loads(record["shape"] or "{}"),
                "region_attributes": json.loads(record.get("attributes") or "{}"),
            }
        )
    return LabelFile("VIA", [read_regions(path, name, regions) for name, regions in regions_by_image.items()])
