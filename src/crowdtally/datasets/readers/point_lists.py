"""JSON lists of points: plain files, NWPU-Crowd and DotDotGoose."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from crowdtally.datasets.annotation import Annotation, Instance, LabelFile, build_annotation
from crowdtally.datasets.readers.arrays import convert_points


def parse_point(point: Mapping[str, Any] | Sequence[Any]) -> Sequence[Any]:
    if isinstance(point, Mapping):
        coordinates = {key.lower(): value for key, value in point.items()}
        return coordinates["x"], coordinates["y"]
    return point


def read_point_list(path: Path, document: Mapping[str, Any]) -> LabelFile:
    points = convert_points([parse_point(point) for point in document["points"]])
    boxes = np.array(document.get("boxes") or (), dtype=np.float64).reshape(-1, 4)  # left, top, right, bottom
    annotation = Annotation(
        path,
        points,
        box_sizes=boxes[:, 2:] - boxes[:, :2] if len(boxes) == len(points) > 0 else None,
        is_model_labelled="point_scores" in document,  # the output of `count --json`
    )
    return LabelFile("JSON points", [annotation])


def read_dotdotgoose(path: Path, document: Mapping[str, Any]) -> LabelFile:
    annotations = [
        build_annotation(
            path,
            [Instance(point["x"], point["y"], name) for name, points in points_by_class.items() for point in points],
            image_name=image_name,
            ignores_orientation=True,
        )
        for image_name, points_by_class in document["points"].items()
    ]
    return LabelFile("DotDotGoose", annotations)
