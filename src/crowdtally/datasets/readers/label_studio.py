"""Label Studio: a JSON list of tasks, whose coordinates are percentages."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from crowdtally.datasets.annotation import (
    MODEL_MARK,
    Annotation,
    Instance,
    LabelFile,
    build_annotation,
    convert_box,
    parse_image_size,
)
from crowdtally.datasets.file_index import detect_split, is_image_path
from crowdtally.errors import DatasetError


def parse_image_url(url: str) -> str:
    """Return the path in an upload, local-storage or web URL. The URL is never fetched."""
    parts = urlsplit(url)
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


def read_result(result: Mapping[str, Any]) -> Instance | None:
    value, result_type = result.get("value", {}), result.get("type")
    class_name = next(iter(value.get(result_type) or value.get("labels") or ()), "")
    if result_type in ("keypointlabels", "keypoint"):
        return Instance(float(value["x"]) / 100, float(value["y"]) / 100, class_name)
    if result_type in ("rectanglelabels", "rectangle"):
        left, top, width, height = (float(value[key]) / 100 for key in ("x", "y", "width", "height"))
        return convert_box(left, top, left + width, top + height, class_name)
    return None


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
        [instance for result in results if (instance := read_result(result))],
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
