"""The files in a run's directory: its task and its result."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from crowdtally.errors import UsageError
from crowdtally.files import write_atomically
from crowdtally.settings import Settings, describe_validation_error

TASK_NAME, RESULT_NAME, LOG_NAME = "task.json", "result.json", "log.txt"
FOLD_COUNT = 5


class Task(Settings):
    """One training run: a row, on a subset of the datasets, with one seed and one fold."""

    version: Literal[1] = 1
    row_name: str
    dataset_names: list[str]
    seed: int
    fold_index: int | None  # None: every dataset has its own evaluation split
    is_dependent: bool  # it reads the model of another task
    counts_classes: bool
    config: dict[str, Any]  # the keys of a TrainingConfig that are set


class DatasetScore(Settings):
    image_count: int
    metrics: dict[str, float]
    class_counts: dict[str, int] = Field(default_factory=dict)


class RunResult(Settings):
    task: Task
    scores: dict[str, DatasetScore]
    backbone: str
    step_count: int
    batch_size: int
    crop_size: tuple[int, int]
    training_seconds: float
    hardware: str


def write_record(record: Settings, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8")


def read_record[T: Settings](record_type: type[T], path: Path) -> T:
    try:
        return record_type.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise UsageError(f"{path}: {describe_validation_error(error)}") from error


def read_results(output_directory: Path) -> list[RunResult]:
    """Return the finished runs, which are at ROW/DATASETS/SEED_AND_FOLD/."""
    return [read_record(RunResult, path) for path in sorted(output_directory.glob(f"*/*/*/{RESULT_NAME}"))]
