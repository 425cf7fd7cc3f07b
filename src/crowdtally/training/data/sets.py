"""The datasets of a run: their training and validation samples, domains and sampling weights."""

from dataclasses import dataclass
from pathlib import Path

from crowdtally.datasets.loading import load_dataset
from crowdtally.datasets.sample import Sample
from crowdtally.datasets.splits import split_for_training
from crowdtally.datasets.validation import check_training_data
from crowdtally.errors import DatasetError, UsageError
from crowdtally.training.config import DatasetConfig, TrainingConfig


@dataclass(frozen=True)
class TrainingSet:
    name: str
    terms: str
    train_samples: list[Sample]
    validation_samples: list[Sample]
    config: DatasetConfig

    @property
    def domain_name(self) -> str:
        return self.config.domain or self.name


def load_training_sets(config: TrainingConfig) -> list[TrainingSet]:
    """Read the datasets of `config`. Their test splits are never opened."""
    if not config.datasets:
        raise UsageError(f"config {config.name} lists no datasets: name one with --data")
    training_sets: list[TrainingSet] = []
    for entry in config.datasets:
        dataset = load_dataset(Path(config.data_root) / entry.path, classes=entry.classes, columns=entry.columns)
        check_training_data(dataset, entry.exclude)
        train_samples, validation_samples = (
            [sample for sample in samples if sample.image_path.stem not in entry.exclude]
            for samples in split_for_training(dataset)
        )
        if not train_samples:
            raise DatasetError(f"{entry.path}: no training image is left after `exclude`")
        name = entry.name or dataset.name
        if any(name == other.name for other in training_sets):
            name = f"{name} ({len(training_sets) + 1})"
        training_sets.append(TrainingSet(name, entry.terms or dataset.terms, train_samples, validation_samples, entry))
    if not any(len(sample.points) for training_set in training_sets for sample in training_set.train_samples):
        raise DatasetError(f"{', '.join(entry.path for entry in config.datasets)}: the training images have no labels")
    return training_sets


def list_domain_names(training_sets: list[TrainingSet]) -> list[str]:
    return list(dict.fromkeys(training_set.domain_name for training_set in training_sets))


def compute_sampling_weights(training_sets: list[TrainingSet], sampling: str) -> list[float]:
    """Return each dataset's share of the crops, up to a common factor. A default weight is a share of 1."""
    image_count = sum(len(training_set.train_samples) for training_set in training_sets)
    return [
        training_set.config.sampling_weight
        or (len(training_set.train_samples) / image_count if sampling == "proportional" else 1 / len(training_sets))
        for training_set in training_sets
    ]
