"""An evaluation as text and as a table of images."""

import csv
from collections.abc import Sequence
from pathlib import Path

from crowdtally.csv_rows import escape_cell
from crowdtally.evaluation.evaluate import Evaluation
from crowdtally.files import write_atomically

ROWS_SIGNATURE = r"\Adataset,image_path,true_count,"

# Heading, key of Evaluation.metrics, format.
SCORE_COLUMNS = (
    ("MAE", "mae", ".1f"),
    ("RMSE", "rmse", ".1f"),
    ("NAE", "nae", ".3f"),
    ("bias", "bias", "+.1f"),
    ("F1 4 px", "f1_4px", ".1%"),
    ("F1 8 px", "f1_8px", ".1%"),
    ("coverage", "interval_coverage", ".1%"),
)


def format_scores(label: str, evaluation: Evaluation) -> str:
    metrics = evaluation.metrics
    cells = (format(metrics[key], style) if key in metrics else "-" for _, key, style in SCORE_COLUMNS)
    return f"{label:<10}{len(evaluation.rows):>7,}" + "".join(f"{cell:>9}" for cell in cells)


def format_evaluation(evaluation: Evaluation, title: str, worst_count: int) -> str:
    """Return the scores overall and by true count, then the images with the largest errors."""
    lines = [title, f"{'true count':<10}{'images':>7}" + "".join(f"{heading:>9}" for heading, _, _ in SCORE_COLUMNS)]
    lines.append(format_scores("all", evaluation))
    groups = evaluation.group_by_count_range()
    lines += [format_scores(group.name, group) for group in groups if len(groups) > 1]
    if worst_count:
        lines += ["", f"{'error':>10}{'true':>7}{'count':>9}  largest errors"]
        lines += [
            f"{row.error:>+10,.1f}{row.true_count:>7,}{row.count:>9,.1f}  {row.image_path}"
            for row in evaluation.select_worst(worst_count)
        ]
    return "\n".join(lines)


def write_rows(evaluations: Sequence[Evaluation], path: Path) -> None:
    records = [{"dataset": item.name} | row.to_dict() for item in evaluations for row in item.rows]
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(records[0])
        writer.writerows(
            [round(value, 4) if isinstance(value, float) else escape_cell(value) for value in record.values()]
            for record in records
        )
