"""YOLO: one text file per image, with rows of class, centre, size and optional keypoints, as fractions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from crowdtally.datasets.annotation import Annotation, FloatArray, Instance, LabelFile, build_annotation
from crowdtally.datasets.bodies import ESTIMATE_WARNING, locate_head
from crowdtally.errors import DatasetError

BOX_COLUMN_COUNT = 5
MAX_FRACTION = 2.0  # a median centre above this is in pixels
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


@dataclass(frozen=True)
class YoloSettings:
    class_names: dict[int, str] = field(default_factory=dict)
    keypoint_shape: tuple[int, int] | None = None  # keypoint count, values per keypoint


def is_settings_file(path: Path) -> bool:
    return path.name.lower() in NAME_FILES or path.suffix.lower() in (".yaml", ".yml")


def read_yolo_settings(path: Path) -> YoloSettings | None:
    """Return the settings of a `data.yaml` or a list of class names; None for a YAML file without `names`."""
    text = path.read_text(encoding="utf-8-sig")
    if path.name.lower() in NAME_FILES:
        return YoloSettings(dict(enumerate(line.strip() for line in text.strip().splitlines())))
    if "names" not in text:
        return None
    import yaml  # type: ignore[import-untyped, unused-ignore]

    try:
        document = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise DatasetError(f"invalid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(document, dict) or not isinstance(names := document.get("names"), list | dict):
        return None
    numbered_names = names.items() if isinstance(names, dict) else enumerate(names)
    shape = document.get("kpt_shape")
    return YoloSettings(
        {int(index): name for index, value in numbered_names if (name := format_name(value))},
        (int(shape[0]), int(shape[1])) if shape else None,
    )


def format_name(value: object) -> str:
    return "" if isinstance(value, list | dict) else str(value)


def is_yolo_row(cells: Sequence[str]) -> bool:
    return len(cells) >= BOX_COLUMN_COUNT and cells[0].isdecimal() and all("." in cell for cell in cells[1:3])


def extract_keypoints(values: FloatArray, settings: YoloSettings) -> FloatArray:
    """Return (N, K, 3) keypoints from the columns that follow the box."""
    if settings.keypoint_shape == (values.shape[1] / 2, 2):
        pairs = values.reshape(len(values), -1, 2)
        return np.dstack([pairs, (pairs > 0).any(axis=2)])
    if values.shape[1] % 3 == 0 and (settings.keypoint_shape or np.isin(values[:, 2::3], (0, 1, 2)).all()):
        return values.reshape(len(values), -1, 3)
    raise DatasetError(
        f"YOLO rows of {BOX_COLUMN_COUNT + values.shape[1]} columns are ambiguous: polygons, which are not heads, "
        "or keypoints, which need kpt_shape in data.yaml"
    )


def read_yolo(path: Path, rows: FloatArray, settings: YoloSettings) -> LabelFile:
    if (rows[:, 0] % 1 != 0).any() or np.median(rows[:, 1:3].max(axis=1)) > MAX_FRACTION:
        raise DatasetError(
            f"rows of {rows.shape[1]} numbers are not YOLO rows (a class index, then fractions of the image size); "
            "add a header that names the columns x and y"
        )
    class_indices = rows[:, 0].astype(int).tolist()
    names_by_index = {index: settings.class_names.get(index, str(index)) for index in set(class_indices)}
    class_names = tuple(map(names_by_index.__getitem__, class_indices))
    if rows.shape[1] <= BOX_COLUMN_COUNT + 1:  # a sixth column is a confidence or a track
        annotation = Annotation(path, rows[:, 1:3], box_sizes=rows[:, 3:5], class_names=class_names, is_normalized=True)
        return LabelFile("YOLO", [annotation])
    heads = [
        head
        for row, name, keypoints in zip(rows, class_names, extract_keypoints(rows[:, 5:], settings), strict=True)
        if (head := locate_head(keypoints, (), name, Instance(row[1], row[2], name, (row[3], row[4]))))
    ]
    warnings = (ESTIMATE_WARNING,) if any(is_estimate for _, is_estimate in heads) else ()
    return LabelFile(
        "YOLO", [build_annotation(path, [head for head, _ in heads], is_normalized=True, warnings=warnings)]
    )
