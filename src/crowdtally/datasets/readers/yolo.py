"""YOLO: one text file per image, with rows of a class and a box, a pose or a polygon, as fractions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from crowdtally.arrays import FloatArray
from crowdtally.datasets.annotation import Annotation, Instance, LabelFile, build_annotation
from crowdtally.datasets.bodies import ESTIMATE_WARNING, locate_head
from crowdtally.datasets.readers.numbers import NUMBER_PATTERN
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
    return len(cells) >= BOX_COLUMN_COUNT and cells[0].isdecimal() and any("." in cell for cell in cells[1:5])


def parse_yolo_rows(lines: Sequence[str]) -> list[list[float]] | None:
    """Return rows of any length, or None if the first is not a YOLO row."""
    if not is_yolo_row(next(filter(None, map(str.split, lines)), [])):
        return None
    rows = [(line_number, cells) for line_number, line in enumerate(lines, 1) if (cells := line.split())]
    for line_number, cells in rows:
        if len(cells) < BOX_COLUMN_COUNT or not all(map(NUMBER_PATTERN.fullmatch, cells)):
            raise DatasetError(f"line {line_number}: expected a YOLO row of at least {BOX_COLUMN_COUNT} numbers")
    return [list(map(float, cells)) for _, cells in rows]


def extract_keypoints(rows: FloatArray, settings: YoloSettings) -> FloatArray | None:
    """Return (N, K, 3) keypoints from the columns that follow the box, or None if the rows are polygons."""
    values = rows[:, BOX_COLUMN_COUNT:]
    if settings.keypoint_shape == (values.shape[1] / 2, 2):
        pairs = values.reshape(len(values), -1, 2)
        return np.dstack([pairs, (pairs > 0).any(axis=2)])
    if values.shape[1] % 3 == 0 and (settings.keypoint_shape or np.isin(values[:, 2::3], (0, 1, 2)).all()):
        return values.reshape(len(values), -1, 3)
    if settings.keypoint_shape:
        raise DatasetError(f"YOLO rows of {rows.shape[1]} columns do not fit kpt_shape {settings.keypoint_shape}")
    if values.shape[1] % 2 or may_be_poses(rows):
        raise DatasetError(
            f"YOLO rows of {rows.shape[1]} columns are ambiguous: "
            "polygons, or keypoints, which need kpt_shape in data.yaml"
        )
    return None


def may_be_poses(rows: FloatArray) -> bool:
    """Return whether each row's box holds its keypoints, and not its size, which in a polygon is a nearby vertex."""
    pairs = rows[:, 3:].reshape(len(rows), -1, 2)
    is_inside = (np.abs(pairs - rows[:, None, 1:3]) <= rows[:, None, 3:5] / 2).all(axis=2)
    return bool((is_inside | ~pairs.any(axis=2))[:, 1:].all() and is_inside.any() and not is_inside[:, 0].all())


def convert_to_box(row: Sequence[float]) -> Sequence[float]:
    """Return class, centre and size. A polygon or an oriented box gives its bounding box, as in Ultralytics."""
    if len(row) <= BOX_COLUMN_COUNT + 1:  # a sixth column is a confidence or a track
        return row[:BOX_COLUMN_COUNT]
    if len(row) % 2 == 0:
        raise DatasetError(f"a YOLO row of {len(row)} columns is neither a box nor a polygon")
    xs, ys = row[1::2], row[2::2]
    return row[0], (min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)


def read_yolo(path: Path, rows: Sequence[Sequence[float]], settings: YoloSettings) -> LabelFile:
    boxes = np.array([row[:BOX_COLUMN_COUNT] for row in rows])
    if (boxes[:, 0] % 1 != 0).any() or np.median(boxes[:, 1:3].max(axis=1)) > MAX_FRACTION:
        raise DatasetError(
            f"rows of {len(rows[0])} numbers are not YOLO rows (a class index, then fractions of the image size); "
            "add a header, or name the columns in order, such as --columns id,left,top,width,height"
            + ",_"
            * (len(rows[0]) - BOX_COLUMN_COUNT)
        )
    class_indices = boxes[:, 0].astype(int).tolist()
    names_by_index = {index: settings.class_names.get(index, str(index)) for index in set(class_indices)}
    class_names = tuple(map(names_by_index.__getitem__, class_indices))
    column_counts = set(map(len, rows))
    poses = None
    if max(column_counts) > BOX_COLUMN_COUNT + 1:
        if len(column_counts) == 1:
            poses = extract_keypoints(np.array(rows), settings)
        elif settings.keypoint_shape:
            raise DatasetError("YOLO rows with keypoints must have equally many columns")
        if poses is None:
            boxes = np.array(list(map(convert_to_box, rows)))
    if poses is None:
        annotation = Annotation(
            path, boxes[:, 1:3], box_sizes=boxes[:, 3:], class_names=class_names, is_normalized=True
        )
        return LabelFile("YOLO", [annotation])
    heads = [
        head
        for box, name, keypoints in zip(boxes, class_names, poses, strict=True)
        if (head := locate_head(keypoints, (), name, Instance(box[1], box[2], name, (box[3], box[4]))))
    ]
    warnings = (ESTIMATE_WARNING,) if any(is_estimate for _, is_estimate in heads) else ()
    return LabelFile(
        "YOLO", [build_annotation(path, [head for head, _ in heads], is_normalized=True, warnings=warnings)]
    )
