"""Summarizes the finished runs of a preset as table.json and table.md."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from crowdtally.ablation.preset import Preset, PublishedTable
from crowdtally.ablation.records import FOLD_COUNT, RunResult, read_results
from crowdtally.files import OutputGuard, write_atomically

TABLE_SIGNATURES = {"table.json": r'\A\{\s+"version": \d+,\s+"measured"', "table.md": r"\A# .*\s+## Measured"}
TABLE_VERSION = 1
METRIC_COLUMNS = {"mae": ("MAE", 1), "rmse": ("RMSE", 1), "f1_8px": ("F1 at 8 px", 3)}  # heading, decimal places


def pool_folds(folds: list[RunResult], dataset_name: str) -> dict[str, float]:
    """Return the metrics of one seed. Folds are weighted by their image count, and RMSE is pooled as a square."""
    scores = [fold.scores[dataset_name] for fold in folds]
    pooled = {}
    for metric in scores[0].metrics:
        power = 2 if metric == "rmse" else 1
        defined = [score for score in scores if metric in score.metrics]  # a fold of empty images has no `nae`
        values, weights = (
            [score.metrics[metric] ** power for score in defined],
            [score.image_count for score in defined],
        )
        pooled[metric] = math.pow(statistics.fmean(values, weights), 1 / power)
    return pooled


def summarize_seeds(values: dict[int, float]) -> dict[str, Any]:
    deviation = statistics.stdev(values.values()) if len(values) > 1 else None
    return {"mean": statistics.fmean(values.values()), "standard_deviation": deviation, "by_seed": values}


def summarize_line(name: str, seed_runs: list[list[RunResult]]) -> dict[str, Any]:
    """Return one line of the table. Each item of `seed_runs` contains all folds of one seed and subset of datasets."""
    values: defaultdict[str, defaultdict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    class_counts: defaultdict[str, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
    for folds in seed_runs:
        seed = folds[0].task.seed
        for dataset_name in folds[0].scores:
            for metric, value in pool_folds(folds, dataset_name).items():
                values[dataset_name][metric][seed] = value
            for fold in folds:
                for class_name, count in fold.scores[dataset_name].class_counts.items():
                    class_counts[class_name][seed] += count
    runs = [run for folds in seed_runs for run in folds]
    return {
        "name": name,
        "scores": {
            dataset_name: {metric: summarize_seeds(by_seed) for metric, by_seed in metrics.items()}
            for dataset_name, metrics in values.items()
        },
        "class_counts": {class_name: summarize_seeds(by_seed) for class_name, by_seed in class_counts.items()},
        "runs": [
            run.task.model_dump(include={"dataset_names", "seed", "fold_index"})
            | run.model_dump(exclude={"task", "scores"})
            for run in runs
        ],
    }


def summarize_results(preset: Preset, results: list[RunResult]) -> list[dict[str, Any]]:
    """Return a line per row and subset of datasets; a row's single-dataset runs share one line."""
    lines = []
    for row in preset.rows:
        seed_runs: defaultdict[tuple[tuple[str, ...], int], list[RunResult]] = defaultdict(list)
        for result in results:
            if result.task.row_name == row.name:
                seed_runs[tuple(result.task.dataset_names), result.task.seed].append(result)
        line_runs = defaultdict(list)
        for (dataset_names, _), folds in seed_runs.items():
            if folds[0].task.fold_index is None or len(folds) == FOLD_COUNT:
                suffix = "" if row.subset_size == 1 else f" ({' + '.join(dataset_names)})"
                line_runs[row.name + suffix].append(folds)
        is_unambiguous = row.subset_size is None and len(line_runs) == 1
        lines += [summarize_line(row.name if is_unambiguous else name, runs) for name, runs in line_runs.items()]
    return lines


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cell.replace('|', r'\|') for cell in line)} |" for line in lines)


def format_summary(summary: dict[str, Any] | None, places: int) -> str:
    if summary is None:
        return "-"
    deviation = summary["standard_deviation"]
    return f"{summary['mean']:.{places}f}" + ("" if deviation is None else f" ± {deviation:.{places}f}")


def format_range(values: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{value:,.0f}" for value in (min(values), max(values))))


def format_scores(lines: list[dict[str, Any]]) -> str:
    dataset_names = dict.fromkeys(name for line in lines for name in line["scores"])
    columns = [(name, metric, *column) for name in dataset_names for metric, column in METRIC_COLUMNS.items()]
    rows = [
        [
            line["name"],
            format_range([len(metrics["mae"]["by_seed"]) for metrics in line["scores"].values()]),
            *(format_summary(line["scores"].get(name, {}).get(metric), places) for name, metric, _, places in columns),
        ]
        for line in lines
    ]
    return format_markdown_table(["row", "seeds", *(f"{name} {heading}" for name, _, heading, _ in columns)], rows)


def format_class_counts(lines: list[dict[str, Any]]) -> str:
    names = list(dict.fromkeys(name for line in lines for name in line["class_counts"]))
    rows = [[line["name"], *(format_summary(line["class_counts"].get(name), 0) for name in names)] for line in lines]
    return format_markdown_table(["row", *names], rows)


def format_budgets(lines: list[dict[str, Any]]) -> str:
    rows = []
    for line in lines:
        runs = line["runs"]
        rows.append(
            [
                line["name"],
                str(len(runs)),
                ", ".join(sorted({run["backbone"] for run in runs})),
                format_range([run["step_count"] for run in runs]),
                ", ".join(sorted({"{} of {} x {}".format(run["batch_size"], *run["crop_size"]) for run in runs})),
                format_range([run["training_seconds"] for run in runs]),
                ", ".join(sorted({run["hardware"] for run in runs})),
            ]
        )
    return format_markdown_table(["row", "runs", "backbone", "steps", "crops per step", "seconds", "hardware"], rows)


def format_published(table: PublishedTable) -> str:
    rows = [[name, *(" / ".join(map(str, cell)) or "-" for cell in cells)] for name, cells in table.rows.items()]
    return format_markdown_table(["method", *table.columns], rows)


def format_report(preset: Preset, lines: list[dict[str, Any]]) -> str:
    blocks = [f"# {preset.title}", "## Measured"]
    if lines:
        blocks += ["Mean ± standard deviation over seeds, on held-out images.", format_scores(lines)]
        if preset.counts_classes:
            blocks += ["Held-out images per predicted class:", format_class_counts(lines)]
        blocks += ["The budget of each run:", format_budgets(lines)]
    else:
        blocks.append("No row has finished.")
    if published := preset.published:
        caption = f"Quoted from {published.source}, not measured here: {published.unit}."
        blocks += ["## Published", caption, format_published(published)]
    return "\n\n".join(blocks) + "\n"


def check_table_paths(output_directory: Path, guard: OutputGuard) -> None:
    for name, signature in TABLE_SIGNATURES.items():
        guard.check_path(output_directory / name, signature)


def write_tables(preset: Preset, output_directory: Path) -> str:
    """Tabulate every finished run in `output_directory`, and return the Markdown."""
    lines = summarize_results(preset, read_results(output_directory))
    table = {"version": TABLE_VERSION, "measured": lines} | preset.model_dump(include={"title", "published"})
    report = format_report(preset, lines)
    for name, text in zip(TABLE_SIGNATURES, (json.dumps(table, indent=2) + "\n", report), strict=True):
        with write_atomically(output_directory / name) as path:
            path.write_text(text, encoding="utf-8")
    return report
