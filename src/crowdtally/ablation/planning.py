"""Expands a preset into tasks: one per row, subset of the datasets, seed and fold."""

import hashlib
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from typing import Any, NamedTuple

from crowdtally.ablation.preset import Preset, Row
from crowdtally.ablation.records import FOLD_COUNT, Task, read_results
from crowdtally.datasets.loading import load_dataset
from crowdtally.datasets.splits import select_evaluation_split
from crowdtally.datasets.validation import check_training_data
from crowdtally.errors import UsageError
from crowdtally.training.config import TrainingConfig
from crowdtally.training.config_loading import load_config, merge_tables, resolve_config_path
from crowdtally.training.run import MODEL_NAME

MAX_SLUG_LENGTH = 60


@dataclass(frozen=True)
class AblationRequest:
    output_directory: Path
    dataset_paths: Sequence[Path]
    classes: list[str] | None = None
    overrides: Sequence[str] = ()
    row_names: Sequence[str] = ()
    seed_count: int = 1
    job_count: int = 1
    columns: str | None = None


class DatasetEntry(NamedTuple):
    name: str
    path: Path
    needs_folds: bool  # it has no labelled test or validation split


def list_datasets(request: AblationRequest) -> list[DatasetEntry]:
    if not request.dataset_paths:
        raise UsageError("name at least one dataset with --data")
    entries: list[DatasetEntry] = []
    for path in request.dataset_paths:
        if any(entry.path == path.resolve() for entry in entries):
            raise UsageError(f"--data {path} is given twice")
        dataset = load_dataset(path, classes=request.classes, columns=request.columns)
        check_training_data(dataset)
        is_duplicate = any(entry.name == dataset.name for entry in entries)
        name = f"{dataset.name} ({len(entries) + 1})" if is_duplicate else dataset.name
        entries.append(DatasetEntry(name, path.resolve(), select_evaluation_split(dataset) == "all"))
    return entries


def format_run_path(dataset_names: Sequence[str], seed: int, fold_index: int | None) -> Path:
    """Return a run's directory, relative to its row's. The hash separates names that have the same slug."""
    label = "+".join(dataset_names)
    slug = re.sub(r"[^a-z0-9+]+", "-", label.lower())[:MAX_SLUG_LENGTH]
    fold = "" if fold_index is None else f"-fold-{fold_index + 1}"
    return Path(f"{slug}-{hashlib.sha256(label.encode()).hexdigest()[:6]}", f"seed-{seed}{fold}")


def load_row_config(row: Row, preset_directory: Path, overrides: Sequence[str]) -> TrainingConfig:
    placeholder = [f"domains.kmeans_model={MODEL_NAME}"] if row.kmeans_row else []  # each task has its own
    return load_config(resolve_config_path(row.config, preset_directory), [*overrides, *row.overrides, *placeholder])


def plan_row(
    row: Row, config: TrainingConfig, datasets: list[DatasetEntry], counts_classes: bool, request: AblationRequest
) -> dict[Path, Task]:
    tasks, output_directory = {}, request.output_directory
    seeds = range(config.train.seed, config.train.seed + request.seed_count)
    for seed, subset in product(seeds, combinations(datasets, row.subset_size or len(datasets))):
        names = [entry.name for entry in subset]
        for fold_index in range(FOLD_COUNT) if any(entry.needs_folds for entry in subset) else [None]:
            run_path = format_run_path(names, seed, fold_index)
            tables: dict[str, Any] = {
                "name": row.name,
                "data_root": ".",
                "datasets": [
                    {"path": str(path), "name": name, "classes": request.classes, "columns": request.columns}
                    for name, path, _ in subset
                ],
                "train": {"seed": seed},
                "runtime": {"image_cache_share": config.runtime.image_cache_share / request.job_count},
            }
            if row.kmeans_row:
                model_path = output_directory / row.kmeans_row / run_path / MODEL_NAME
                tables["domains"] = {"kmeans_model": str(model_path.resolve())}
            tasks[output_directory / row.name / run_path] = Task(
                row_name=row.name,
                dataset_names=names,
                seed=seed,
                fold_index=fold_index,
                is_dependent=row.kmeans_row is not None,
                counts_classes=counts_classes,
                config=merge_tables(config.model_dump(mode="json", exclude_unset=True), tables),
            )
    return tasks


def describe_task(task: Task) -> dict[str, Any]:
    """Return the settings that all seeds and folds of a row and subset share."""
    excluded: dict[str, Any] = {"runtime": True, "train": {"seed"}, "domains": {"kmeans_model"}}
    settings = TrainingConfig.model_validate(task.config).model_dump(exclude=excluded)
    return settings | {"counts_classes": task.counts_classes}


def check_finished_runs(tasks: dict[Path, Task], output_directory: Path) -> None:
    """Refuse to reuse a finished run, or to average with it, if its settings differ from those of `tasks`."""
    planned = {(task.row_name, *task.dataset_names): task for task in tasks.values()}
    for result in read_results(output_directory):
        if task := planned.get((result.task.row_name, *result.task.dataset_names)):
            stored = describe_task(result.task)
            if changed := [f"[{key}]" for key, value in describe_task(task).items() if stored[key] != value]:
                raise UsageError(
                    f"{output_directory / task.row_name} holds runs with other {', '.join(changed)}: "
                    "choose another --output"
                )


def plan_tasks(preset: Preset, preset_directory: Path, request: AblationRequest) -> dict[Path, Task]:
    """Return the tasks by directory. Every row's settings are validated before any is trained."""
    rows = preset.select_rows(request.row_names)
    configs = [load_row_config(row, preset_directory, request.overrides) for row in rows]
    datasets = list_datasets(request)
    tasks: dict[Path, Task] = {}
    for row, config in zip(rows, configs, strict=True):
        if (row.subset_size or 1) > len(datasets):
            print(f"row {row.name} is skipped: it needs {row.subset_size} datasets", file=sys.stderr)
        tasks |= plan_row(row, config, datasets, preset.counts_classes, request)
    if not tasks:
        raise UsageError(f"no selected row can train on {len(datasets)} dataset(s): name more with --data")
    check_finished_runs(tasks, request.output_directory)
    return dict(sorted(tasks.items(), key=lambda item: item[1].seed))  # an interrupted ablation has whole seeds
