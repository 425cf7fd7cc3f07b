"""The plot of predicted against true counts."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from crowdtally.evaluation.evaluate import Evaluation
from crowdtally.visualization.figures import save_figure

LOG_SCALE_RATIO = 8  # of the largest count to the median
SERIES = (  # ImageScore.is_covered, colour, label
    (True, "#0072b2", "truth inside the 90% interval"),
    (False, "#d55e00", "truth outside the 90% interval"),
    (None, "#0072b2", "no interval"),
)


def plot_counts(evaluation: Evaluation, title: str, path: Path, tag: str) -> None:
    """Plot each image's count and its prediction interval against its true count."""
    figure = Figure(figsize=(6.4, 6.6), layout="constrained")
    axes = figure.subplots()
    for is_covered, color, label in SERIES:
        rows = [row for row in evaluation.rows if row.is_covered == is_covered]
        if not rows:
            continue
        true_counts = [row.true_count for row in rows]
        lows, highs = np.transpose([row.prediction_interval or (row.count, row.count) for row in rows])
        axes.vlines(true_counts, lows, highs, color=color, alpha=0.25, linewidth=1)
        label = f"{label} ({len(rows):,})"
        axes.scatter(true_counts, [row.count for row in rows], s=14, color=color, label=label, clip_on=False)
    counts = [max(row.true_count, row.count, 1) for row in evaluation.rows]
    upper_bound = 1.1 * max(counts)
    if upper_bound > LOG_SCALE_RATIO * np.median(counts):
        axes.set_xscale("symlog", linthresh=10)
        axes.set_yscale("symlog", linthresh=10)
    axes.plot([0, upper_bound], [0, upper_bound], color="0.3", linewidth=0.8)
    axes.set(xlim=(0, upper_bound), ylim=(0, upper_bound), xlabel="true count", ylabel="predicted count")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    metrics = evaluation.metrics
    axes.set_title(f"{title}\nMAE {metrics['mae']:.1f}, RMSE {metrics['rmse']:.1f}", parse_math=False)
    axes.grid(alpha=0.2)
    axes.legend(loc="upper left")
    save_figure(figure, path, tag, dpi=130)
