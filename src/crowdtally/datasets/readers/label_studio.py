"""Label Studio: a JSON list of tasks, whose coordinates are percentages."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from crowdtally.datasets.annotation import (
    MODEL_MARK,
    Annotation,
    Instance,
    LabelFile,
    build_annotation,
    convert_ellipse,
    convert_polygon,
    parse_image_size,
)
from crowdtally.datasets.file_index import detect_split, is_image_path
from crowdtally.errors import DatasetError

SHAPE_TYPES = ("keypointlabels", "rectanglelabels", "ellipselabels", "keypoint", "rectangle", "ellipse")
CLASS_TYPES = ("labels", "choices")


def parse_image_url(url: str) -> str:
    """Return the path in an upload, local-storage or web URL. The URL is never fetched."""
    parts = urlsplit(url)
    if "/data/upload/" in parts.path or url.startswith("upload/"):  # its directory is the project's number
        return PurePosixPath(unquote(parts.path)).name
    if not parts.scheme and not url.startswith("/data/"):
        return url
    return parse_qs(parts.query.replace("+", "%2B")).get("d", [unquote(parts.path)])[0]


def get_image_name(data: Mapping[str, Any]) -> str:
    values = [
        data[key] for key in sorted(data, key=lambda key: key not in ("image", "img")) if isinstance(data[key], str)
    ]
    names = [parse_image_url(value) for value in values]
    name = next((name for name in names if is_image_path(PurePosixPath(name))), None)
    return name or parse_image_url(data["image"])


def convert_rectangle(result: Mapping[str, Any], class_name: str) -> Instance:
    """Return the bounding box of a rectangle, which is rotated clockwise about its corner (x, y), in pixels."""
    value = result["value"]
    left, top, width, height = (float(value[key]) / 100 for key in ("x", "y", "width", "height"))
    angle = math.radians(value.get("rotation") or 0)
    aspect_ratio = result["original_width"] / result["original_height"] if angle else 1
    cos, sin = math.cos(angle), math.sin(angle)
    corners = [
        (left + x * cos - y * sin / aspect_ratio, top + x * sin * aspect_ratio + y * cos)
        for x, y in product((0, width), (0, height))
    ]
    return convert_polygon(corners, class_name)


def read_result(result: Mapping[str, Any], class_name: str) -> Instance:
    value = result["value"]
    x, y = float(value["x"]) / 100, float(value["y"]) / 100
    if "radiusX" in value:
        return convert_ellipse(x, y, float(value["radiusX"]) / 100, float(value["radiusY"]) / 100, class_name)
    is_rectangle = "height" in value and not result["type"].startswith("keypoint")
    return convert_rectangle(result, class_name) if is_rectangle else Instance(x, y, class_name)


def read_results(results: Sequence[Mapping[str, Any]]) -> list[Instance]:
    """Return one instance per region. A region has one result per control, such as KeyPoint and Labels, with one id."""
    regions: dict[object, list[Mapping[str, Any]]] = {}
    for index, result in enumerate(results):
        value = result.get("value", {})
        if result.get("type") in SHAPE_TYPES or (result.get("type") in CLASS_TYPES and "x" in value):
            regions.setdefault((result.get("id") or index, value["x"], value["y"]), []).append(result)
    instances = []
    for region in regions.values():
        class_names = (
            name for key in (*SHAPE_TYPES, *CLASS_TYPES) for result in region for name in result["value"].get(key) or ()
        )
        instances.append(read_result(region[0], next(class_names, "")))
    return instances


def read_task(path: Path, task: Mapping[str, Any]) -> Annotation | None:
    """Return the last submitted annotation of `task`, else the prediction that `annotate` wrote, else None."""
    submitted = [
        item for item in task.get("annotations") or task.get("completions") or () if not item.get("was_cancelled")
    ]
    data, marks = task["data"], []
    if not submitted and "annotations" not in task:  # an import file: every export has the key
        submitted = [
            item for item in task.get("predictions", ()) if str(item.get("model_version")).startswith(MODEL_MARK)
        ]
        marks = [item["model_version"] for item in submitted]
    if not submitted:
        return None
    results = submitted[-1]["result"]
    sized = next((result for result in results if "original_width" in result), data)
    return build_annotation(
        path,
        read_results(results),
        marks,
        image_name=get_image_name(data),
        image_directory=data.get("image_directory", ""),
        image_size=parse_image_size(sized.get("original_width"), sized.get("original_height")),
        split_name=detect_split([str(data.get("split"))]),
        is_normalized=True,
        has_optional_boxes=True,
    )


def read_label_studio(path: Path, tasks: Sequence[Mapping[str, Any]]) -> LabelFile:
    if "data" not in tasks[0]:
        raise DatasetError("Label Studio's JSON-MIN is not supported; export as JSON")
    return LabelFile("Label Studio", [annotation for task in tasks if (annotation := read_task(path, task))])
