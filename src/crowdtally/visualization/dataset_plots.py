"""A histogram of head counts, and contact sheets of images with their points."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from crowdtally.errors import ImageError
from crowdtally.images.decoding import load_image, read_image_size
from crowdtally.visualization.figures import save_figure

TRUE_COLOR, PREDICTED_COLOR = "#00e5ff", "#ff6d00"
PANEL_AREA = 18  # square inches
THUMBNAIL_SIDE = 720


class Panel(NamedTuple):
    image_path: Path
    caption: str
    true_points: NDArray[Any]
    predicted_points: NDArray[Any] | None = None


def plot_histogram(counts_by_split: dict[str, list[int]], title: str, path: Path, tag: str) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    upper_bound = max((count for counts in counts_by_split.values() for count in counts), default=0) + 1
    bin_width = math.ceil(upper_bound / 40)
    bins = (np.arange(0, upper_bound + bin_width, bin_width) - 0.5).tolist()
    axes.hist(list(counts_by_split.values()), bins, stacked=True, label=list(counts_by_split))
    axes.set(xlabel="heads in the image", ylabel="images")
    axes.set_title(title, parse_math=False)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    save_figure(figure, path, tag, dpi=130)


def plot_contact_sheet(panels: Sequence[Panel], title: str, path: Path, tag: str) -> None:
    """Draw labels as rings and predictions as dots. An unreadable image leaves its panel empty."""
    column_count = math.ceil(math.sqrt(len(panels)))
    row_count = math.ceil(len(panels) / column_count)
    figure = Figure(layout="constrained")
    aspect_ratios = []
    figure.suptitle(title, parse_math=False)
    for index, panel in enumerate(panels, start=1):
        axes = figure.add_subplot(row_count, column_count, index)
        axes.set_axis_off()
        axes.set_title(panel.caption, fontsize=9, parse_math=False)
        try:
            (width, height), image = read_image_size(panel.image_path), load_image(panel.image_path, THUMBNAIL_SIDE)
        except ImageError:
            axes.text(0.5, 0.5, "unreadable image", ha="center")
            continue
        aspect_ratios.append(width / height)
        axes.imshow(image, extent=(0, width, height, 0))
        area = float(np.clip(4000 / max(len(panel.true_points), 1), 3, 40))
        x, y = panel.true_points.T
        axes.scatter(x, y, s=area, facecolors="none", edgecolors=TRUE_COLOR, linewidths=0.4 + area / 50)
        if panel.predicted_points is not None:
            x, y = panel.predicted_points.T
            axes.scatter(x, y, s=area / 2, color=PREDICTED_COLOR, linewidths=0)
    panel_width = math.sqrt(PANEL_AREA * np.clip(np.median(aspect_ratios or [1]), 0.5, 2))
    figure.set_size_inches(panel_width * column_count, (PANEL_AREA / panel_width + 0.3) * row_count + 0.4)
    save_figure(figure, path, tag, dpi=130)
