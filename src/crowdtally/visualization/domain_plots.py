"""Figures of what a model has learned about domains, after MDKNet's figures 5 and 6 and HyGnn's figure 5."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from crowdtally.visualization.figures import save_figure

PANEL_INCHES = 4.0
DENSITY_LIMIT_PERCENTILE = 99.8
LITERAL_TEXT: Any = {"text.parse_math": False}  # names of models, datasets and files are not mathtext


class ScatterPanel(NamedTuple):
    title: str
    positions: NDArray[np.float32]  # (images, 2)
    labels: list[str]  # per image


class MapPanel(NamedTuple):
    title: str
    values: NDArray[Any]  # an RGB image, or a map
    kind: str  # "image", "density" (people per square pixel) or "localization" (0 to 1)


def create_grid(column_counts: list[int], aspect_ratio: float) -> tuple[Figure, NDArray[Any]]:
    size = (PANEL_INCHES * max(column_counts), PANEL_INCHES * aspect_ratio * len(column_counts))
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(column_counts), max(column_counts), squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    return figure, grid


def plot_embeddings(rows: Sequence[Sequence[ScatterPanel]], path: Path, tag: str) -> None:
    """Draw a row of scatter plots per model. A label has the same colour in every panel."""
    labels = list(dict.fromkeys(label for row in rows for panel in row for label in panel.labels))
    palette = matplotlib.colormaps["tab10" if len(labels) <= 10 else "tab20"]
    with matplotlib.rc_context(LITERAL_TEXT):
        figure, grid = create_grid([len(row) for row in rows], 1.25)
        for row, row_axes in zip(rows, grid, strict=True):
            for panel, axes in zip(row, row_axes, strict=False):
                handles = {
                    label: axes.scatter(*panel.positions[is_member].T, s=12, color=palette(index % palette.N))
                    for index, label in enumerate(labels)
                    if (is_member := np.array(panel.labels) == label).any()
                }
                axes.set_axis_on()
                axes.set(title=panel.title, xticks=[], yticks=[])
                axes.legend(handles.values(), handles, loc="upper center", bbox_to_anchor=(0.5, 0), frameon=False)
        save_figure(figure, path, tag)


def plot_maps(rows: Sequence[Sequence[MapPanel]], path: Path, tag: str) -> None:
    """Draw a row of panels per image. The density maps of a row share one colour scale."""
    with matplotlib.rc_context(LITERAL_TEXT):
        figure, grid = create_grid([len(row) for row in rows], 0.85)
        for row, row_axes in zip(rows, grid, strict=True):
            densities = [panel.values for panel in row if panel.kind == "density"]
            limit = max(1e-5, *(float(np.percentile(values, DENSITY_LIMIT_PERCENTILE)) for values in densities))
            for panel, axes in zip(row, row_axes, strict=False):
                colormap, maximum = ("magma", limit) if panel.kind == "density" else ("gray", 1)
                axes.imshow(panel.values, cmap=colormap, vmin=0, vmax=maximum)
                axes.set_title(panel.title, fontsize="medium")
        save_figure(figure, path, tag)
