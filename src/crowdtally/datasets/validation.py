"""Describes a dataset and finds the faults that would invalidate training or a score."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from crowdtally.concurrency import get_core_count, map_concurrently
from crowdtally.datasets.annotation import Annotation, Fault
from crowdtally.datasets.count_ranges import name_count_range
from crowdtally.datasets.dataset import NO_LABELS_CAUSE, Dataset, describe_classes, fold_class
from crowdtally.datasets.directories import normalize_name
from crowdtally.datasets.duplicates import Fingerprint, compute_fingerprint, find_shared_images
from crowdtally.errors import DatasetError, ImageError
from crowdtally.images.decoding import ImageReader

EDGE_TOLERANCE = 1.0  # pixels: some tools count from 1
DECODED_SIDE = 256

type ImageReport = tuple[list[Fault], Fingerprint | None]


@dataclass(frozen=True)
class ValidationReport:
    dataset: Dataset
    annotations_by_split: dict[str, list[Annotation]]
    faults: list[Fault]
    faulty_images: set[Path]  # those whose points have an error

    @property
    def annotations(self) -> list[Annotation]:
        return [annotation for annotations in self.annotations_by_split.values() for annotation in annotations]

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `dataset validate --json` prints."""
        head_counts = sorted(len(annotation.points) for annotation in self.annotations)
        class_counts = Counter(name for annotation in self.annotations for name in annotation.class_names or () if name)
        return {
            "dataset": self.dataset.name,
            "format": self.dataset.format_name,
            "image_count": len(head_counts),
            "head_count": sum(head_counts),
            "splits": {
                name: {"image_count": len(items), "head_count": sum(len(item.points) for item in items)}
                for name, items in self.annotations_by_split.items()
            },
            "classes": {} if self.dataset.is_benchmark else dict(class_counts),
            "histogram": dict(Counter(map(name_count_range, head_counts))),
            "faults": [
                {"path": str(fault.path), "severity": "error" if fault.is_error else "warning", "cause": fault.cause}
                for fault in self.faults
            ],
        }


def check_points(annotation: Annotation, size: tuple[int, int] | None) -> Iterator[tuple[str, bool]]:
    """Yield the cause of each fault of the points, and whether it is an error."""
    points = annotation.points
    if len(points) == 0 or annotation.is_normalized:
        return
    repeat_counts = np.unique(points, axis=0, return_counts=True)[1]
    if repeat_counts.min() > 1 and len(repeat_counts) > 1:
        yield f"every point is duplicated: {len(points):,} points at {len(repeat_counts):,} positions", True
    elif repeat_counts.max() > 1:
        yield f"{len(points) - len(repeat_counts):,} of {len(points):,} points duplicate another point", False
    if size is None:
        return
    is_outside, is_outside_if_swapped = (
        ((values < -EDGE_TOLERANCE) | (values > np.add(size, EDGE_TOLERANCE))).any(axis=1)
        for values in (points, points[:, ::-1])
    )
    if is_outside.any():
        x, y = points[is_outside][0]
        cause = f"{is_outside.sum():,} of {len(points):,} points are outside the {size[0]} x {size[1]} image"
        is_swapped = not is_outside_if_swapped.any() and is_outside.mean() >= 0.05
        yield f"{cause}, such as ({x:g}, {y:g})" + ("; x and y appear to be swapped" if is_swapped else ""), True
    elif np.abs(points).max() <= 1 < min(size) and (points % 1).any():
        yield "every coordinate is between 0 and 1: they appear to be fractions of the image, not pixels", True


def inspect_image(annotation: Annotation, is_benchmark: bool) -> ImageReport:
    """Decode the image, which reveals truncation, and check its points."""
    faults, fingerprint, size = [], None, annotation.image_size
    path, prefix = annotation.label_path, f"{annotation.image_name}: " if annotation.image_name else ""
    if annotation.image_path is None:
        faults.append(Fault(path, f"{prefix}the image was not found"))
    else:
        try:
            with ImageReader(annotation.image_path) as reader:
                size = reader.size
                pixels = compute_fingerprint(reader.decode(DECODED_SIDE / min(size)).pixels)
            fingerprint = Fingerprint(annotation.image_path, len(annotation.points), pixels)
        except ImageError as error:
            faults.append(Fault(annotation.image_path, str(error).removeprefix(f"{annotation.image_path}: ")))
    # A benchmark's truth is its published count, so its points are reported but are not to be corrected.
    faults += [
        Fault(path, prefix + cause, is_error and not is_benchmark) for cause, is_error in check_points(annotation, size)
    ]
    faults += [Fault(path, prefix + warning, is_error=False) for warning in annotation.warnings]
    return faults, fingerprint


def find_unlabelled_images(dataset: Dataset, annotations: list[Annotation], faults: list[Fault]) -> Iterator[Fault]:
    known_paths = {annotation.image_path for annotation in annotations}
    known_paths.update(path for paths in dataset.unlabelled_splits.values() for path in paths)
    faulty_stems = {normalize_name(fault.path.stem) for fault in faults if fault.is_error}
    for path in dataset.image_paths:
        if path not in known_paths and normalize_name(path.stem) not in faulty_stems:
            yield Fault(path, "the image has no labels, and is not used", is_error=False)


def check_dataset(dataset: Dataset, split_names: Sequence[str], annotations: list[Annotation]) -> Iterator[Fault]:
    empty_count = sum(len(annotation.points) == 0 for annotation in annotations)
    if annotations and empty_count == len(annotations):
        cause = NO_LABELS_CAUSE if dataset.requires_points else "there are no labels: every image is labelled as empty"
        yield Fault(dataset.path, cause, is_error=dataset.requires_points)
    elif dataset.requires_points and empty_count:
        cause = f"{empty_count:,} images have no point and count as empty; remove any that were never labelled"
        yield Fault(dataset.path, cause, is_error=False)
    if model_labelled_count := sum(annotation.is_model_labelled for annotation in annotations):
        yield Fault(dataset.path, f"{model_labelled_count:,} images are model-labelled and uncorrected", is_error=False)
    class_counts = dataset.count_classes(split_names)
    if len(set(map(fold_class, class_counts))) > 1 and not (dataset.classes or dataset.is_benchmark):
        cause = f"several classes: {describe_classes(class_counts)}; other commands need --class"
        yield Fault(dataset.path, cause, is_error=False)


def validate_dataset(
    dataset: Dataset, observe_reports: Callable[[Iterable[ImageReport], int], Iterable[ImageReport]] | None = None
) -> ValidationReport:
    """Read every split and decode every image. `observe_reports(reports, total)` may show progress."""
    annotations_by_split = {
        name: dataset.select_classes(name, allow_several_classes=True) for name in dataset.split_names
    }
    return validate_annotations(dataset, annotations_by_split, observe_reports)


def check_training_data(dataset: Dataset, excluded_stems: Collection[str] = ()) -> None:
    """Raise a DatasetError for the first error that `validate_dataset` finds outside the test split.

    The test split and the images of `excluded_stems` are not opened.
    """
    annotations_by_split = {
        name: [
            annotation
            for annotation in dataset.read_annotations(name)
            if not {annotation.display_name, Path(annotation.image_path or annotation.display_name).stem}
            & set(excluded_stems)
        ]
        for name in dataset.split_names
        if name != "test"
    }
    if errors := [fault for fault in validate_annotations(dataset, annotations_by_split).faults if fault.is_error]:
        remainder = f" (`crowdtally dataset validate` lists all {len(errors):,} errors)" if errors[1:] else ""
        raise DatasetError(f"{errors[0]}{remainder}")


def validate_annotations(
    dataset: Dataset,
    annotations_by_split: dict[str, list[Annotation]],
    observe_reports: Callable[[Iterable[ImageReport], int], Iterable[ImageReport]] | None = None,
) -> ValidationReport:
    annotations = [annotation for items in annotations_by_split.values() for annotation in items]
    split_names = [name for name, items in annotations_by_split.items() for _ in items]
    faults = [fault for name in annotations_by_split for fault in dataset.read_labels(name).faults]
    faults += list(find_unlabelled_images(dataset, annotations, faults))
    reports: Iterable[ImageReport] = map_concurrently(
        lambda annotation, _: inspect_image(annotation, dataset.is_benchmark), annotations, get_core_count()
    )
    reports = observe_reports(reports, len(annotations)) if observe_reports else reports
    fingerprints: dict[str, list[Fingerprint]] = {name: [] for name in annotations_by_split}
    faulty_images = set()
    for split_name, (image_faults, fingerprint) in zip(split_names, reports, strict=True):
        faults += image_faults
        if fingerprint:
            fingerprints[split_name].append(fingerprint)
            if any(fault.is_error for fault in image_faults):
                faulty_images.add(fingerprint.image_path)
    for image, split_name, original, original_split in find_shared_images(fingerprints):
        cause = (
            f"the same image is in two splits: here in {split_name}, and in {original_split} as {original.image_path}"
        )
        # A fixed camera's empty frames are all alike, and a benchmark's splits are not the user's to change.
        faults.append(
            Fault(
                image.image_path,
                cause,
                is_error=image.head_count + original.head_count > 0 and not dataset.is_benchmark,
            )
        )
    faults += check_dataset(dataset, list(annotations_by_split), annotations)
    return ValidationReport(
        dataset, annotations_by_split, sorted(faults, key=lambda fault: not fault.is_error), faulty_images
    )
