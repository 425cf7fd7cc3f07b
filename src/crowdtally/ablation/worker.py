"""Trains and scores one task. `python -m crowdtally.ablation.worker RUN_DIRECTORY` does so in its own process."""

import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from crowdtally.ablation.records import (
    FOLD_COUNT,
    RESULT_NAME,
    TASK_NAME,
    DatasetScore,
    RunResult,
    Task,
    read_record,
    write_record,
)
from crowdtally.datasets.dataset import Dataset
from crowdtally.datasets.loading import load_dataset
from crowdtally.datasets.sample import Sample
from crowdtally.datasets.splits import (
    select_evaluation_samples,
    select_evaluation_split,
    split_folds,
    split_for_training,
)
from crowdtally.errors import CrowdtallyError
from crowdtally.evaluation.evaluate import evaluate_samples
from crowdtally.inference.counter import CrowdCounter
from crowdtally.settings import validate_settings
from crowdtally.training.config import DatasetConfig, TrainingConfig
from crowdtally.training.data.sets import TrainingSet
from crowdtally.training.domains.features import DomainFeatureExtractor, list_class_names
from crowdtally.training.run import train_model


def split_dataset(dataset: Dataset, entry: DatasetConfig, fold_index: int | None) -> tuple[TrainingSet, list[Sample]]:
    """Return what trains and what is scored. A dataset without an evaluation split is cross-validated."""
    name = entry.name or dataset.name
    if fold_index is not None and select_evaluation_split(dataset) == "all":
        train_samples, test_samples = split_folds(select_evaluation_samples(dataset), FOLD_COUNT)[fold_index]
        return TrainingSet(name, dataset.terms, train_samples, [], entry), test_samples
    return TrainingSet(name, dataset.terms, *split_for_training(dataset), entry), select_evaluation_samples(dataset)


def count_predicted_classes(extractor: DomainFeatureExtractor, samples: Sequence[Sample]) -> dict[str, int]:
    indices = [extractor.extract_features(sample.image_path).class_index for sample in samples]
    return {name: indices.count(index) for index, name in enumerate(list_class_names(extractor.card))}


def run_task(run_directory: Path) -> None:
    task = read_record(Task, run_directory / TASK_NAME)
    config = validate_settings(TrainingConfig, task.config, str(run_directory / TASK_NAME))
    splits = [
        split_dataset(
            load_dataset(Path(entry.path), classes=entry.classes, columns=entry.columns), entry, task.fold_index
        )
        for entry in config.datasets
    ]
    trained = train_model(config, run_directory, [training_set for training_set, _ in splits])
    if trained is None:  # not the first process of a distributed run
        return
    device = "cuda" if config.runtime.device != "cpu" and torch.cuda.is_available() else "cpu"
    counter = CrowdCounter(trained.model_path, device=device, thread_count=torch.get_num_threads())
    extractor = DomainFeatureExtractor(trained.model_path, device) if task.counts_classes else None
    scores = {
        training_set.name: DatasetScore(
            image_count=len(samples),
            metrics=evaluate_samples(counter, samples, training_set.name).metrics,
            class_counts=count_predicted_classes(extractor, samples) if extractor else {},
        )
        for training_set, samples in splits
    }
    result = RunResult(
        task=task,
        scores=scores,
        backbone=trained.card.network["backbone"],
        batch_size=config.train.batch_size,
        crop_size=config.train.crop_size,
        **trained.card.provenance.model_dump(include={"step_count", "training_seconds", "hardware"}),
    )
    write_record(result, run_directory / RESULT_NAME)


if __name__ == "__main__":
    try:
        run_task(Path(sys.argv[1]))
    except CrowdtallyError as error:
        sys.exit(str(error))
