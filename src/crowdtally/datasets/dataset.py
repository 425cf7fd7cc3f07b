"""A dataset: named splits whose label files are read on request."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from crowdtally.datasets.annotation import Annotation, Fault
from crowdtally.datasets.sample import Sample
from crowdtally.errors import DatasetError, UsageError

SPLIT_ORDER = ("all", "train", "val", "test")
NO_LABELS_CAUSE = "there are no labels: the export holds no point or box on any image"

logger = logging.getLogger(__name__)


class SplitLabels(NamedTuple):
    annotations: list[Annotation]
    faults: list[Fault]


@dataclass(frozen=True, eq=False)
class Dataset:
    path: Path
    name: str
    format_name: str
    split_readers: Mapping[str, Callable[[], SplitLabels]]
    image_paths: Sequence[Path] = ()  # every image under the root, labelled or not
    unlabelled_splits: Mapping[str, Sequence[Path]] = field(default_factory=dict)  # such as NWPU-Crowd's test split
    terms: str = ""  # the credit and the terms of a known benchmark
    classes: Sequence[str] = ()  # the label classes to count; empty: the only class
    is_benchmark: bool = False  # published labels: every class is a head, and faults in them are only warnings
    requires_points: bool = False  # a tool's export lists every image, so one without any point was never labelled
    _warnings: set[str] = field(default_factory=set, init=False, repr=False)
    _labels_by_split: dict[str, SplitLabels] = field(default_factory=dict, init=False, repr=False)

    @property
    def split_names(self) -> tuple[str, ...]:
        """The labelled splits: some of `train`, `val` and `test`, or `all` for a dataset without splits."""
        return tuple(name for name in SPLIT_ORDER if name in self.split_readers)

    @property
    def input_paths(self) -> list[Path]:
        """What no output may replace: the label file or the directory, and the images."""
        split_names = self.split_names if self.path.is_file() else ()  # a label file may name images anywhere
        annotations = (item for name in split_names for item in self.read_labels(name).annotations)
        return [self.path, *self.image_paths, *(item.image_path for item in annotations if item.image_path)]

    def read_labels(self, split_name: str) -> SplitLabels:
        """Return the annotations of every class, those whose image is missing included, and the unreadable files."""
        if split_name not in self.split_readers:
            raise UsageError(f"{self.path}: no labelled split {split_name!r}; it has {', '.join(self.split_names)}")
        if split_name not in self._labels_by_split:
            self._labels_by_split[split_name] = self.split_readers[split_name]()
        return self._labels_by_split[split_name]

    def count_classes(self, split_names: Sequence[str]) -> Counter[str]:
        class_counts: Counter[str] = Counter()
        for split_name in split_names:
            for annotation in self.read_labels(split_name).annotations:
                class_counts.update(annotation.class_names or ())
        return class_counts

    def read_annotations(self, split_name: str, *, allow_several_classes: bool = False) -> list[Annotation]:
        """Return the annotations of the selected classes, or raise a DatasetError for the first invalid file."""
        errors = [fault for fault in self.read_labels(split_name).faults if fault.is_error]
        if errors:
            remainder = f" (`crowdtally dataset validate` lists all {len(errors)} errors)" if errors[1:] else ""
            raise DatasetError(f"{errors[0]}{remainder}")
        return self.select_classes(split_name, allow_several_classes=allow_several_classes)

    def select_classes(self, split_name: str, *, allow_several_classes: bool = False) -> list[Annotation]:
        annotations = self.read_labels(split_name).annotations
        class_counts = self.count_classes([split_name])
        if list(map(fold_class, self.classes)) == ["all"] and "all" not in class_counts:
            return annotations
        if not self.classes:
            if len(set(map(fold_class, class_counts))) > 1 and not (allow_several_classes or self.is_benchmark):
                raise UsageError(
                    f"{self.path}: the labels have several classes: {describe_classes(class_counts)}; "
                    "choose those to count with --class NAME, or --class all"
                )
            return annotations
        selected = set(map(fold_class, self.classes))
        if not selected <= set(map(fold_class, class_counts)):
            # A split may lack a class that another has. Test labels are not opened for the sake of another split.
            class_counts = self.count_classes(
                [name for name in self.split_names if name != "test" or name == split_name]
            )
            if unknown := selected - set(map(fold_class, class_counts)):
                known = f"the classes are {describe_classes(class_counts)}" if class_counts else "they have no classes"
                raise UsageError(f"{self.path}: the labels have no class {min(unknown)!r}; {known}")
        selected_names = {name for name in class_counts if fold_class(name) in selected}
        return [
            annotation.select_points(np.array([name in selected_names for name in annotation.class_names]))
            if annotation.class_names
            else annotation
            for annotation in annotations
        ]

    def read_split(self, split_name: str) -> list[Sample]:
        """Return the samples of one split. No label file of the test split is opened for another split."""
        annotations = self.read_annotations(split_name)
        if self.requires_points and not any(len(item.points) for item in self.read_labels(split_name).annotations):
            other_names = [name for name in self.split_names if name not in (split_name, "test")]
            if not self.count_classes(other_names):
                raise DatasetError(f"{self.path}: {NO_LABELS_CAUSE}")
        annotations = self.skip_uncorrected(annotations)
        samples = [convert_to_sample(item, item.image_path) for item in annotations if item.image_path]
        missing = [annotation for annotation in annotations if annotation.image_path is None]
        if missing:
            cause = (
                f"{len(missing):,} of the {len(annotations):,} labelled images were not found, "
                f"such as {missing[0].image_name or missing[0].display_name!r}"
            )
            if not samples:
                hint = "" if missing[0].image_name else " (a file that names no image labels the one with its own name)"
                raise DatasetError(f"{self.path}: {cause}{hint}; put the images in or beside the labels' directory")
            self.warn_once(f"{cause}; they are skipped")
        return samples

    def skip_uncorrected(self, annotations: list[Annotation]) -> list[Annotation]:
        """Once a person has labelled any image, images that still hold a model's points count as unlabelled."""
        corrected = [annotation for annotation in annotations if not annotation.is_model_labelled]
        if len(corrected) == len(annotations):
            return annotations
        if corrected:
            self.warn_once(f"skipped {len(annotations) - len(corrected):,} model-labelled images that nobody corrected")
        else:
            self.warn_once("every label is model-labelled and uncorrected: a score measures agreement, not accuracy")
        return corrected or annotations

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning("warning: %s: %s", self.path, message)


def fold_class(class_name: str) -> str:
    return unicodedata.normalize("NFKC", class_name).strip().casefold()


def describe_classes(class_counts: Counter[str]) -> str:
    return ", ".join(f"{name!r} ({count:,})" for name, count in class_counts.most_common(30))


def convert_to_sample(annotation: Annotation, image_path: Path) -> Sample:
    box_sizes = annotation.box_sizes
    head_sizes = None
    if box_sizes is not None and np.isfinite(box_sizes).all():
        head_sizes = np.sqrt(np.abs(box_sizes.prod(axis=1))).astype(np.float32)
    return Sample(image_path, annotation.points.astype(np.float32), head_sizes)
