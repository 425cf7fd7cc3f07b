"""The labels of one image, as a file states them, and the faults found while reading."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]


class Fault(NamedTuple):
    """A problem with one file. An error stops training and evaluation; a warning does not."""

    path: Path
    cause: str
    is_error: bool = True

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


@dataclass(frozen=True, eq=False)
class Annotation:
    label_path: Path
    points: FloatArray  # (N, 2): x, y
    image_name: str | None = None  # None: the image has the stem of label_path
    box_sizes: FloatArray | None = None  # (N, 2): width, height
    class_names: tuple[str, ...] | None = None  # (N,); None: the format has no classes
    image_size: tuple[int, int] | None = None  # width and height, as the label file declares them
    is_normalized: bool = False  # points and box_sizes are fractions of the image size
    image_path: Path | None = None  # None: not found, or not yet resolved
    split_name: str | None = None
    is_model_labelled: bool = False
    is_video_frame: bool = False
    warnings: tuple[str, ...] = ()

    def select_points(self, mask: NDArray[np.bool_]) -> Self:
        return replace(
            self,
            points=self.points[mask],
            box_sizes=None if self.box_sizes is None else self.box_sizes[mask],
            class_names=self.class_names
            and tuple(name for name, keep in zip(self.class_names, mask, strict=True) if keep),
        )


class LabelFile(NamedTuple):
    format_name: str
    annotations: list[Annotation]


class Instance(NamedTuple):
    """One labelled object: a point, or the centre and size of a box."""

    x: float
    y: float
    class_name: str = ""
    box_size: tuple[float, float] | None = None


def convert_box(left: float, top: float, right: float, bottom: float, class_name: str) -> Instance:
    return Instance((left + right) / 2, (top + bottom) / 2, class_name, (abs(right - left), abs(bottom - top)))


def build_annotation(label_path: Path, instances: Sequence[Instance], **fields: Any) -> Annotation:
    """Return the annotation of `instances`. `fields` are further fields of Annotation."""
    box_sizes = [instance.box_size for instance in instances]
    return Annotation(
        label_path,
        np.array([instance[:2] for instance in instances], dtype=np.float64).reshape(-1, 2),
        box_sizes=np.array(box_sizes, dtype=np.float64) if box_sizes and all(box_sizes) else None,
        class_names=tuple(instance.class_name for instance in instances),
        **fields,
    )
