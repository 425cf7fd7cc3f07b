"""The labels of one image, as a file states them, and the faults found while reading."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from crowdtally.arrays import FloatArray
from crowdtally.errors import DatasetError

MODEL_MARK = "model-labelled"


class UnrecognizedFileError(DatasetError):
    """A file is in no label format. Datasets hold such files, so this is not always an error."""


class Fault(NamedTuple):
    """A problem with one file. An error in reading stops training and evaluation; a warning does not."""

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
    box_sizes: FloatArray | None = None  # (N, 2): width and height; NaN where the label is a point
    class_names: tuple[str, ...] | None = None  # (N,); None: the format has no classes
    image_size: tuple[int, int] | None = None  # width and height, as the label file declares them
    is_normalized: bool = False  # points and box_sizes are fractions of the image size
    has_optional_boxes: bool = False  # boxes are labels only if the dataset has no points
    round_classes: frozenset[str] = frozenset()  # the classes that have circles or ellipses
    ignores_orientation: bool = False  # the tool shows the stored pixels, without their EXIF orientation
    may_be_calibrated: bool = False  # ImageJ measures in the image's unit of length, if it has one
    may_repeat_image_size: bool = False  # box_sizes are columns `width` and `height`, which may be the image's
    image_directory: str = ""  # where the label file says that image_name is, relative to the label file
    embedded_image: str | None = None  # base64
    image_path: Path | None = None  # None: not found, or not yet resolved
    split_name: str | None = None
    is_model_labelled: bool = False  # the points are a model's, and nobody has changed them
    is_video_frame: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def display_name(self) -> str:
        return PurePosixPath(self.image_name).name if self.image_name else self.label_path.stem

    def select_points(self, mask: NDArray[np.bool_]) -> Self:
        return replace(
            self,
            points=self.points[mask],
            box_sizes=None if self.box_sizes is None else self.box_sizes[mask],
            class_names=self.class_names and tuple(compress(self.class_names, mask)),
        )


class LabelFile(NamedTuple):
    format_name: str  # empty for an empty file, which fits several formats
    annotations: list[Annotation]


class Instance(NamedTuple):
    """One labelled object: a point, or the centre and size of a box."""

    x: float
    y: float
    class_name: str = ""
    box_size: tuple[float, float] | None = None
    is_round: bool = False


def convert_box(left: float, top: float, right: float, bottom: float, class_name: str) -> Instance:
    return Instance((left + right) / 2, (top + bottom) / 2, class_name, (abs(right - left), abs(bottom - top)))


def convert_polygon(vertices: Iterable[Sequence[float]], class_name: str) -> Instance:
    """Return the bounding box of `vertices`."""
    xs, ys = zip(*((float(x), float(y)) for x, y in vertices), strict=True)
    return convert_box(min(xs), min(ys), max(xs), max(ys), class_name)


def convert_ellipse(x: float, y: float, radius_x: float, radius_y: float, class_name: str) -> Instance:
    return Instance(x, y, class_name, (2 * abs(radius_x), 2 * abs(radius_y)), is_round=True)


def compute_model_mark(points: FloatArray) -> str:
    """Return MODEL_MARK with a checksum of `points`, so that any correction invalidates the mark.

    The checksum ignores point order, and the rounding that labelling tools apply to multiples of 0.1.
    """
    rows = sorted(np.rint(np.nan_to_num(points).clip(-1e12, 1e12) * 10).astype(np.int64).tolist())
    return f"{MODEL_MARK} {zlib.crc32(np.array(rows, dtype='<i8').tobytes()):08x}"


def has_valid_mark(points: FloatArray, marks: Iterable[object]) -> bool:
    model_marks = {mark.lower() for mark in marks if isinstance(mark, str) and mark.lower().startswith(MODEL_MARK)}
    return bool(model_marks) and compute_model_mark(points) in model_marks


def build_annotation(
    label_path: Path, instances: Sequence[Instance], marks: Iterable[object] = (), **fields: Any
) -> Annotation:
    """Return the annotation of `instances`. `marks` may hold a model mark; `fields` are fields of Annotation."""
    points = np.array([instance[:2] for instance in instances], dtype=np.float64).reshape(-1, 2)
    box_sizes = None
    if any(instance.box_size for instance in instances):
        box_sizes = np.array([instance.box_size or (np.nan, np.nan) for instance in instances], dtype=np.float64)
    pixel_points = points * (fields.get("image_size") or 1) if fields.get("is_normalized") else points
    return Annotation(
        label_path,
        points,
        box_sizes=box_sizes,
        class_names=tuple(str(instance.class_name) for instance in instances),
        round_classes=frozenset(str(instance.class_name) for instance in instances if instance.is_round),
        is_model_labelled=has_valid_mark(pixel_points, marks),
        **fields,
    )


def parse_image_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Return a declared image size, or None where a side is absent or zero."""
    size = round(float(width or 0)), round(float(height or 0))
    return size if min(size) > 0 else None
