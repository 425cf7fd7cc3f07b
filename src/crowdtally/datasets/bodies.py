"""Head positions from labels of whole bodies: poses and body boxes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from crowdtally.arrays import FloatArray
from crowdtally.datasets.annotation import Annotation, Instance

HEAD_KEYPOINT_PATTERN = re.compile(r"nose|eye|head|face|(?<![a-z])[lr]?ear|(?:left|right)ear", re.IGNORECASE)
PERSON_CLASS_PATTERN = re.compile(r"\d*|.*(person|people|pedestrian|human|body).*", re.IGNORECASE)
COCO_KEYPOINT_COUNT = 17
COCO_HEAD_KEYPOINT_COUNT = 5  # nose, eyes and ears
HEAD_DEPTH = 0.1  # of a body box's height, from its top to the centre of the head
MIN_BODY_ASPECT_RATIO = 1.6  # median height / width; head boxes are near 1.2
IGNORED_BOX_WARNING = "rectangles and circles are ignored, because the dataset is labelled with points"
ESTIMATE_WARNING = "some heads are estimated from body labels, so localisation scores are approximate"


def locate_head(
    keypoints: FloatArray, keypoint_names: Sequence[str], class_name: str, box: Instance | None = None
) -> tuple[Instance, bool] | None:
    """Return the one point of a pose and whether it is an estimate, or None if nothing of the pose is labelled.

    `keypoints` is (K, 3): x, y, visibility. The point is the mean of the head's keypoints, else near the top of `box`.
    """
    is_labelled = keypoints[:, 2] > 0
    if len(keypoints) == 1:
        is_head = np.array([True])
    elif len(keypoint_names) == len(keypoints) and not all(name.isdecimal() for name in keypoint_names):
        is_head = np.array([bool(HEAD_KEYPOINT_PATTERN.search(name)) for name in keypoint_names])
    else:
        is_head = np.arange(len(keypoints)) < (COCO_HEAD_KEYPOINT_COUNT if len(keypoints) == COCO_KEYPOINT_COUNT else 0)
    if (is_head & is_labelled).any():
        x, y = keypoints[is_head & is_labelled, :2].mean(axis=0)
        return Instance(x, y, class_name), False
    if box and box.box_size and min(box.box_size) > 0:
        offset = 0 if len(keypoints) == 1 else (0.5 - HEAD_DEPTH) * box.box_size[1]
        return Instance(box.x, box.y - offset, class_name), True
    if is_labelled.any():
        x, y = min(keypoints[is_labelled, :2].tolist(), key=lambda point: point[1])
        return Instance(x, y, class_name), True
    return None


def get_point_mask(annotation: Annotation) -> NDArray[np.bool_]:
    box_sizes = annotation.box_sizes
    return np.ones(len(annotation.points), bool) if box_sizes is None else np.isnan(box_sizes[:, 0])


def discard_optional_boxes(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Drop a labelling tool's boxes if the dataset has points: they then mark regions, not heads.

    Circles and ellipses are kept if their class also has points.
    """
    point_masks = list(map(get_point_mask, annotations))
    if not any(mask.any() for mask in point_masks):
        return list(annotations)
    point_classes = {
        name
        for item, mask in zip(annotations, point_masks, strict=True)
        for name in compress(item.class_names or (), mask)
    }

    def discard_boxes(item: Annotation, point_mask: NDArray[np.bool_]) -> Annotation:
        if not item.has_optional_boxes or item.box_sizes is None:
            return item
        is_kept = point_mask | np.isin(item.class_names or (), list(item.round_classes & point_classes))
        warnings = item.warnings if is_kept.all() else (*item.warnings, IGNORED_BOX_WARNING)
        return replace(item.select_points(is_kept), box_sizes=None, warnings=warnings)

    return list(map(discard_boxes, annotations, point_masks))


def relocate_body_boxes(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Move the point of each body box from its centre to the head. Body boxes are those of a tall person class."""
    aspect_ratios: dict[str, list[float]] = defaultdict(list)
    for item in annotations:
        if item.box_sizes is not None and item.class_names and not item.is_normalized:
            for class_name, (width, height) in zip(item.class_names, item.box_sizes.tolist(), strict=True):
                if width > 0:
                    aspect_ratios[class_name].append(height / width)
    body_classes = {
        name
        for name, ratios in aspect_ratios.items()
        if PERSON_CLASS_PATTERN.fullmatch(name)
        and not HEAD_KEYPOINT_PATTERN.search(name)
        and np.median(ratios) >= MIN_BODY_ASPECT_RATIO
    }

    def relocate_points(item: Annotation) -> Annotation:
        if item.box_sizes is None or body_classes.isdisjoint(item.class_names or ()):
            return item
        is_body = np.isin(item.class_names or (), list(body_classes)) & ~np.isnan(item.box_sizes[:, 0])
        points, box_sizes = item.points.copy(), item.box_sizes.copy()
        points[is_body, 1] -= (0.5 - HEAD_DEPTH) * box_sizes[is_body, 1]
        box_sizes[is_body] = np.nan
        return replace(item, points=points, box_sizes=box_sizes, warnings=(*item.warnings, ESTIMATE_WARNING))

    return [relocate_points(item) for item in annotations]
