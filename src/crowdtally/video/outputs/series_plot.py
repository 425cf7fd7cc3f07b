"""Plot the monitor's time series."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from crowdtally.video.outputs.summary import CameraSummary
from crowdtally.visualization.figures import save_figure

TIME_UNITS = ((7200, 3600, "hours"), (300, 60, "minutes"), (0, 1, "seconds"))  # from this duration: seconds, name
MAX_LEGEND_ROWS = 12


def draw_panel(axes: Axes, summary: CameraSummary, *, is_density: bool) -> None:
    _, unit_seconds, unit_name = next(unit for unit in TIME_UNITS if summary.last_timestamp >= unit[0])
    rows = np.array(summary.rows).reshape(-1, 3 + len(summary.keys))
    gap_indices = np.searchsorted(rows[:, 0], [end for _, end in summary.gaps])
    times, low, high, *columns = np.insert(rows, gap_indices, np.nan, axis=0).T  # a line must not cross a gap
    times = times / unit_seconds
    colors = {None: "black"} | {zone.name: f"C{index}" for index, zone in enumerate(summary.camera.scene.zones)}
    legend = []  # explicit, because matplotlib would omit a label that starts with an underscore
    for (zone_name, metric), values in zip(summary.keys, columns, strict=True):
        if (metric != "count") == is_density:
            is_peak = metric == "peak_people_per_m2"
            style = ("." if len(rows) < 100 else "") + ("--" if is_peak else "-")
            (line,) = axes.plot(times, values, style, color=colors[zone_name], linewidth=1.3, markersize=4)
            legend.append((line, (zone_name or "whole frame") + (", local peak" if is_peak else "")))
    marks: dict[str, Artist] = {}
    if not is_density:
        marks["90% interval"] = axes.fill_between(times, low, high, color="black", alpha=0.08, linewidth=0)
    for zone_name, alert in summary.camera.scene.list_alerts():
        for metric, threshold in alert.thresholds.items():
            if (metric != "count") == is_density:
                marks["threshold"] = axes.axhline(threshold, color=colors[zone_name], linestyle=":", linewidth=1)
    for start, end in summary.gaps:
        span = start / unit_seconds, min(end, summary.last_timestamp) / unit_seconds
        marks[f"gap: {fill(', '.join(summary.gap_statuses), 20)}"] = axes.axvspan(
            *span, facecolor="none", edgecolor="0.6", hatch="///"
        )
    if summary.alert_timestamps:
        alert_times = np.array(summary.alert_timestamps) / unit_seconds
        (marks["alert raised"],) = axes.plot(
            alert_times, np.ones_like(alert_times), "rv", transform=axes.get_xaxis_transform(), clip_on=False
        )
    handles, labels = zip(*legend, *((handle, label) for label, handle in marks.items()), strict=True)
    column_count = -(-len(labels) // MAX_LEGEND_ROWS)
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, frameon=False, ncols=column_count)
    axes.set(xlabel=f"{unit_name} since the first frame", ylabel="people per m²" if is_density else "people")
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.25)
    if not is_density:
        peak = summary.peaks.get((None, "count"))
        axes.set_title(summary.camera.name + (f": peak {peak.describe('count')}" if peak else ""), loc="left", pad=10)


def write_series_plot(summaries: Sequence[CameraSummary], path: Path, tag: str) -> None:
    """Write a panel of counts for each camera, and one of densities if it has any. The suffix selects the format."""
    panels = [
        (summary, is_density)
        for summary in summaries
        for is_density in sorted({metric != "count" for _, metric in summary.keys})
    ]
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(10, 3 * len(panels)), dpi=110, layout="constrained")
        for axes, (summary, is_density) in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
            draw_panel(axes, summary, is_density=is_density)
        save_figure(figure, path, tag)
