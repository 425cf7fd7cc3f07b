"""`crowdtally evaluate`."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from crowdtally.cli.options import (
    ClassesOption,
    ColumnsOption,
    DeviceOption,
    JsonOption,
    ModelOption,
    OverwriteOption,
    ScaleOption,
)
from crowdtally.cli.progress import track_progress
from crowdtally.errors import CrowdtallyError, UsageError
from crowdtally.files import OutputGuard, build_tag

if TYPE_CHECKING:
    from crowdtally.datasets.dataset import Dataset
    from crowdtally.datasets.sample import Sample
    from crowdtally.evaluation.evaluate import Evaluation
    from crowdtally.evaluation.scorers import Scorer
    from crowdtally.inference.counter import CrowdCounter

WORST_PANEL_COUNT = 6
PLOT_SUFFIXES, PLOT_TAG = ("-counts.png", "-worst.jpg"), build_tag("evaluation-report")


def expand_dataset_path(path: Path, classes: list[str] | None, columns: str | None) -> list[Dataset]:
    """Load `path`. A directory of benchmarks, such as ShanghaiTech's two parts, gives each of them."""
    from crowdtally.datasets.loading import SeveralDatasetsError, load_dataset

    try:
        return [load_dataset(path, classes=classes, columns=columns)]
    except SeveralDatasetsError as error:
        if error.has_other_images or not all(item.is_dir() and item != path for item in error.dataset_paths):
            raise
        return [load_dataset(item, classes=classes, columns=columns) for item in error.dataset_paths]


def write_plots(
    evaluation: Evaluation, samples: Sequence[Sample], scorer: Scorer, title: str, paths: Sequence[Path]
) -> None:
    from crowdtally.visualization.dataset_plots import Panel, plot_contact_sheet
    from crowdtally.visualization.evaluation_plots import plot_counts

    counts_path, worst_path = paths
    plot_counts(evaluation, title, counts_path, PLOT_TAG)
    true_points = {sample.image_path: sample.points for sample in samples}
    rows = evaluation.select_worst(WORST_PANEL_COUNT)
    panels = [
        Panel(
            row.image_path,
            f"{row.image_path.name}: true {row.true_count:,}, counted {row.count:,.0f}",
            true_points[row.image_path],
            result.points,
        )
        for row, result in zip(rows, scorer.predict_images([row.image_path for row in rows]), strict=True)
    ]
    plot_contact_sheet(panels, f"{title}: labels are rings, predictions are dots", worst_path, PLOT_TAG)


def submit_test_split(dataset: Dataset, counter: CrowdCounter, output_directory: Path, guard: OutputGuard) -> None:
    from crowdtally.evaluation.submission import write_submission

    image_paths = dataset.unlabelled_splits.get("test")
    if image_paths is None:
        raise UsageError(
            f"{dataset.path}: --submission-dir needs an unlabelled test split, as NWPU-Crowd's test.txt lists"
        )
    results = track_progress(counter.count_images(image_paths), dataset.name, len(image_paths))
    print(*write_submission(results, output_directory, guard), sep="\n")


def run_evaluate(
    data: Annotated[list[Path], typer.Argument(metavar="DATA...", help="Dataset directories, label files or zips.")],
    model: ModelOption = "fast",
    predictions_path: Annotated[
        Path | None,
        typer.Option(
            "--predictions", help="Score the points or counts in this file or directory, in place of a model."
        ),
    ] = None,
    id_rule: Annotated[
        Literal["name", "number", "rank"] | None,
        typer.Option("--prediction-ids", help="What an id is: a file name, the number in it, or its rank from 1."),
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="`train`, `val`, `test` or `all`. Default: test, else val, else all.")
    ] = None,
    classes: ClassesOption = None,
    columns: ColumnsOption = None,
    as_json: JsonOption = False,
    csv_path: Annotated[Path | None, typer.Option("--csv", help="Write one row per image to this file.")] = None,
    report_directory: Annotated[
        Path | None,
        typer.Option(
            "--report-dir", "--output", help="Write the rows, a plot and the worst images here.", file_okay=False
        ),
    ] = None,
    worst_count: Annotated[int, typer.Option("--worst", min=0, help="How many of the largest errors to list.")] = 5,
    submission_directory: Annotated[
        Path | None,
        typer.Option(
            "--submission-dir", help="Write NWPU-Crowd's submission files here; score nothing.", file_okay=False
        ),
    ] = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "cpu",
    scale: ScaleOption = None,
) -> None:
    """Score a model, or its predictions, on labelled images: count error, localisation and interval coverage."""
    from crowdtally.datasets.splits import select_evaluation_samples, select_evaluation_split
    from crowdtally.evaluation.predictions import load_truth_file
    from crowdtally.evaluation.report import ROWS_SIGNATURE, format_evaluation, write_rows
    from crowdtally.evaluation.scorers import ModelScorer, PredictionScorer

    scorer: Scorer
    if predictions_path:
        if (model, device, scale, submission_directory) != ("fast", "cpu", None, None):
            raise UsageError("--predictions runs no model: omit --model, --device, --scale and --submission-dir")
        scorer = PredictionScorer(predictions_path, id_rule)
    elif id_rule:
        raise UsageError("--prediction-ids needs --predictions")
    else:
        from crowdtally.inference.counter import CrowdCounter

        scorer = ModelScorer(CrowdCounter(model, device=device, scale=scale), track_progress)
    datasets: list[Dataset] = []
    exit_status = 0

    @contextmanager
    def report_errors() -> Iterator[None]:
        """One dataset's error does not stop the others."""
        nonlocal exit_status
        try:
            yield
        except CrowdtallyError as error:
            print(f"error: {error}", file=sys.stderr)
            exit_status = max(exit_status, error.exit_status)

    for path in data:
        with report_errors():
            truth = load_truth_file(path) if predictions_path else None
            datasets += [truth] if truth else expand_dataset_path(path, classes, columns)
    if predictions_path and len(datasets) > 1:
        raise UsageError(f"--predictions takes one dataset, got {', '.join(str(item.path) for item in datasets)}")
    input_paths = [*scorer.input_paths, *data, *(path for dataset in datasets for path in dataset.input_paths)]
    guard = OutputGuard(input_paths, overwrite=overwrite)
    requested_paths = dict.fromkeys([csv_path, report_directory and report_directory / "images.csv"])
    row_paths = [guard.check_path(path, ROWS_SIGNATURE) for path in requested_paths if path]
    if submission_directory and datasets and isinstance(scorer, ModelScorer):
        if len(data) > 1:
            raise UsageError("--submission-dir takes one dataset")
        submit_test_split(datasets[0], scorer.counter, submission_directory, guard)
        return
    evaluations: list[Evaluation] = []

    def score_dataset(dataset: Dataset) -> None:
        split_name, samples = select_evaluation_split(dataset, split), select_evaluation_samples(dataset, split)
        is_repeated = any(dataset.name.lower() == item.name.lower() for item in evaluations)
        name = f"{dataset.name} ({len(evaluations) + 1})" if is_repeated else dataset.name
        stem = re.sub(r"\W+", "-", name).strip("-").lower() or "dataset"
        plot_paths = [
            guard.check_path(report_directory / f"{stem}{suffix}", PLOT_TAG)
            for suffix in PLOT_SUFFIXES
            if report_directory
        ]
        evaluation = scorer.score_samples(dataset, samples, name)
        title = f"{name}, split {split_name}, {scorer.title}"
        if as_json:
            groups = {
                group.name: {"image_count": len(group.rows)} | group.metrics
                for group in evaluation.group_by_count_range()
            }
            record = evaluation.to_dict() | {"split": split_name} | scorer.to_dict() | {"count_ranges": groups}
            print(json.dumps(record), flush=True)
        else:
            print("\n" * bool(evaluations) + format_evaluation(evaluation, title, worst_count), flush=True)
        evaluations.append(evaluation)
        for path in row_paths:
            write_rows(evaluations, path)
        if plot_paths:
            write_plots(evaluation, samples, scorer, title, plot_paths)

    for dataset in datasets:
        with report_errors():
            score_dataset(dataset)
    raise typer.Exit(exit_status)
