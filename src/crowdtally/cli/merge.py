"""`crowdtally merge`."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crowdtally.cli.options import DeviceOption, JsonOption, ModelOption, OverwriteOption, ScaleOption
from crowdtally.cli.progress import track_progress
from crowdtally.errors import require_extra
from crowdtally.files import OutputGuard
from crowdtally.visualization.formatting import format_count, format_interval

if TYPE_CHECKING:
    from crowdtally.survey.views.result import MergedViews


def format_merged_views(merged: MergedViews) -> str:
    subject, groups = merged.views[0].result.card.subject, merged.groups
    numbers = {view: number for number, view in enumerate(merged.views, 1)}
    lines = [f"{format_count(merged.count, subject)} ({format_interval(*merged.prediction_interval)})"]
    if len(groups) > 1:
        lines[0] += f", the sum of {len(groups):,} separate groups"
    for views in groups:
        if len(groups) > 1:
            lines.append(f"group {views[0].group}: {format_count(sum(view.count for view in views), subject)}")
        for view in views:
            part = f"{format_count(view.count, subject)} in {view.area_share:.0%} of its area"
            lines.append(f"  #{numbers[view]} {view.source.name}: {part if view.area_share else 'adds nothing'}")
    return "\n".join(lines)


def run_merge(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="VIEWS...", help="Photos, directories of photos, and videos.")
    ],
    as_json: JsonOption = False,
    mosaic_path: Annotated[
        Path | None, typer.Option("--mosaic", help="Draw which view counted where, as a JPEG or PNG file.")
    ] = None,
    report_path: Annotated[Path | None, typer.Option("--report", help="Write a printable HTML statement.")] = None,
    blur_heads: Annotated[bool, typer.Option("--blur-heads", help="Blur heads in the mosaic and statement.")] = False,
    overwrite: OverwriteOption = False,
    model: ModelOption = "fast",
    device: DeviceOption = "cpu",
    scale: ScaleOption = None,
) -> None:
    """Count overlapping photos, or a panning or drone video, so that every spot is counted once."""
    require_extra("merge", "merge")
    from crowdtally.inference.counter import CrowdCounter
    from crowdtally.survey.views import outputs
    from crowdtally.survey.views.merging import merge_views
    from crowdtally.visualization.statement import check_statement_path, write_statement

    if blur_heads and not (mosaic_path or report_path):
        raise typer.BadParameter("--blur-heads needs --mosaic or --report")
    guard = OutputGuard([model, *inputs, *outputs.find_input_paths(inputs)], overwrite=overwrite)
    if mosaic_path:
        outputs.check_mosaic_path(mosaic_path, guard, is_blurred=blur_heads)
    if report_path:
        check_statement_path(report_path, guard, "merge", is_blurred=blur_heads)

    counter = CrowdCounter(model, device=device, scale=scale)
    merged = merge_views(inputs, counter, return_errors=True, track_progress=track_progress)
    print(json.dumps(merged.to_dict()) if as_json else format_merged_views(merged), flush=True)
    for warning in merged.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    for failure in merged.failures:
        print(f"error: {failure.error}", file=sys.stderr)
    if mosaic_path or report_path:
        mosaic = merged.draw_mosaic(blur_heads=blur_heads)
        if mosaic_path:
            outputs.write_mosaic(mosaic_path, mosaic, is_blurred=blur_heads)
        if report_path:
            write_statement(report_path, [outputs.build_statement(merged, mosaic)], "merge", is_blurred=blur_heads)
    raise typer.Exit(int(bool(merged.failures)))
