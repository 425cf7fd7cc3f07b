"""Checks a run's arguments, and reads its samples."""

import math
from pathlib import Path

from crowdtally.datasets.dataset import NO_LABELS_CAUSE, Dataset
from crowdtally.datasets.sample import Sample
from crowdtally.datasets.validation import check_training_data
from crowdtally.errors import DatasetError, UsageError
from crowdtally.files import OutputGuard
from crowdtally.inference.counter import MAX_SCALE
from crowdtally.models.registry import check_model_output

MIN_TIME_BUDGET_SECONDS = 10.0
MAX_SUBJECT_LENGTH = 60


def check_output_path(output_path: Path, base_path: Path, overwrite: bool) -> None:
    if output_path.suffix.lower() != ".onnx":
        raise UsageError(f"--output {output_path}: expected the path of a file that ends in .onnx")
    check_model_output(output_path, OutputGuard([base_path], overwrite=overwrite))


def check_options(subject: str | None, time_budget_seconds: float, scale: float | None) -> None:
    if subject is not None and not (0 < len(subject.strip()) <= MAX_SUBJECT_LENGTH and subject.isprintable()):
        raise UsageError(f"--subject must be 1 to {MAX_SUBJECT_LENGTH} printable characters, got {subject!r}")
    if not MIN_TIME_BUDGET_SECONDS <= time_budget_seconds < math.inf:
        raise UsageError(
            f"--time-budget must be finite and at least {MIN_TIME_BUDGET_SECONDS:g} s, got {time_budget_seconds:g}"
        )
    if scale is not None and not 0 < scale <= MAX_SCALE:
        raise UsageError(f"--scale must be above 0 and at most {MAX_SCALE:g}, got {scale:g}")


def read_training_samples(dataset: Dataset) -> list[Sample]:
    """Return the samples of every split but the test split, in order. Cross-validation replaces a validation split."""
    split_names = [name for name in dataset.split_names if name != "test"]
    if not split_names:
        raise DatasetError(f"{dataset.path}: the only labelled split is the test split, which never trains a model")
    check_training_data(dataset)
    samples = {sample.image_path: sample for name in split_names for sample in dataset.read_split(name)}
    if not any(len(sample.points) for sample in samples.values()):
        raise DatasetError(f"{dataset.path}: {NO_LABELS_CAUSE}")
    return list(samples.values())
