"""Which samples train, which validate and which are scored."""

import re
from collections.abc import Sequence
from itertools import pairwise

from crowdtally.datasets.dataset import Dataset
from crowdtally.datasets.file_index import detect_split
from crowdtally.datasets.sample import Sample
from crowdtally.errors import DatasetError, UsageError

VALIDATION_PERIOD = 10
VALIDATION_OFFSET = 9
MIN_COUNT_FOR_VALIDATION = 4  # a smaller dataset trains on every image
FRAME_NAME_PATTERN = re.compile(r"(.*(?:frame|seq)[-_ ]?)\d+", re.IGNORECASE)


def select_held_out_indices(item_count: int) -> Sequence[int]:
    """Return every tenth index; of fewer than ten items, the last."""
    if item_count < MIN_COUNT_FOR_VALIDATION:
        return ()
    return range(min(VALIDATION_OFFSET, item_count - 1), item_count, VALIDATION_PERIOD)


def select_held_out_frames(samples: Sequence[Sample]) -> Sequence[int]:
    """Return the indices of every tenth sequence; with few sequences, of the last tenth of the frames."""
    sequences: dict[object, list[int]] = {}
    for index, sample in enumerate(samples):
        match = FRAME_NAME_PATTERN.fullmatch(sample.image_path.stem)
        sequences.setdefault((sample.image_path.parent, match and match[1]), []).append(index)
    frame_indices = list(sequences.values())
    if sequence_indices := select_held_out_indices(len(frame_indices)):
        return [index for sequence_index in sequence_indices for index in frame_indices[sequence_index]]
    return range(len(samples) - len(select_held_out_indices(len(samples))), len(samples))


def split_for_training(dataset: Dataset) -> tuple[list[Sample], list[Sample]]:
    """Return the training and the validation samples. The test split is never opened.

    Without a validation split of its own, a tenth of the training images is held out: none of fewer than four.
    """
    split_names = [name for name in dataset.split_names if name != "test"]
    if not split_names:
        raise DatasetError(f"{dataset.path}: the only labelled split is the test split, which never trains a model")
    samples = dataset.read_split(split_names[0])
    if split_names[1:]:
        return samples, dataset.read_split("val")
    is_video = any(annotation.is_video_frame for annotation in dataset.read_labels(split_names[0]).annotations) or all(
        FRAME_NAME_PATTERN.fullmatch(sample.image_path.stem) for sample in samples
    )
    held_out = set(select_held_out_frames(samples) if is_video else select_held_out_indices(len(samples)))
    return (
        [sample for index, sample in enumerate(samples) if index not in held_out],
        [sample for index, sample in enumerate(samples) if index in held_out],
    )


def select_evaluation_split(dataset: Dataset, split: str | None = None) -> str:
    """Return `split` in its standard spelling; by default the labelled test split, else `val`, else `all`."""
    if split is None:
        return next((name for name in ("test", "val") if name in dataset.split_names), "all")
    split_name = "all" if split.lower() == "all" else detect_split([split])
    if split_name is None:
        raise UsageError(f"unknown split {split!r}; the splits are train, val, test and all")
    return split_name


def select_evaluation_samples(dataset: Dataset, split: str | None = None) -> list[Sample]:
    """Return the samples to score. `train` and `val` are those of `split_for_training`."""
    split_name = select_evaluation_split(dataset, split)
    if split_name == "all":
        return [sample for name in dataset.split_names for sample in dataset.read_split(name)]
    if split_name == "test" or (split_name == "val" and "val" in dataset.split_names):
        return dataset.read_split(split_name)
    train_samples, validation_samples = split_for_training(dataset)
    if split_name == "val" and not validation_samples:
        raise UsageError(f"{dataset.path}: {len(train_samples)} images are too few to hold out a validation split")
    return train_samples if split_name == "train" else validation_samples


def split_folds(samples: Sequence[Sample], fold_count: int = 5) -> list[tuple[list[Sample], list[Sample]]]:
    """Return (training samples, test samples) per fold. Test samples are contiguous: 1-10, 11-20, ... of UCF_CC_50."""
    if not 2 <= fold_count <= len(samples):
        raise UsageError(f"fold_count must be from 2 to the sample count {len(samples)}, not {fold_count}")
    bounds = [len(samples) * index // fold_count for index in range(fold_count + 1)]
    return [([*samples[:start], *samples[stop:]], list(samples[start:stop])) for start, stop in pairwise(bounds)]
