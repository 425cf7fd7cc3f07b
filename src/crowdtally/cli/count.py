"""`crowdtally count`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from crowdtally.cli.options import DeviceOption, JsonOption, ModelOption, ScaleOption
from crowdtally.cli.progress import track_progress
from crowdtally.cli.startup import shorten_startup
from crowdtally.csv_rows import STDOUT_PATHS
from crowdtally.errors import UsageError
from crowdtally.visualization.formatting import format_count, format_ground_plane, format_interval

if TYPE_CHECKING:
    from crowdtally.batch.run import BatchRun
    from crowdtally.scenes.scene import Scene

CSV_PANEL, FILES_PANEL, RESOURCES_PANEL = "CSV", "Output files", "Resources"


def escape_text(text: str) -> str:
    """Escape control characters and undecodable bytes of file names, which a terminal would interpret or reject."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_message(text: str) -> None:
    print(escape_text(text), file=sys.stderr)


def format_figures(figures: dict[str, Any], subject: str) -> str:
    """Return one line for the record of an image, or for one of its zones."""
    text = f"{format_count(figures['count'], subject)} ({format_interval(*figures['prediction_interval'])})"
    if figures.get("people_per_m2") is not None:
        text += f", {figures['people_per_m2']:.2f} per m2"
    if figures.get("peak_people_per_m2") is not None:
        text += f", peak {figures['peak_people_per_m2']:.1f} per m2"
    return text


def format_record(record: dict[str, Any], *, include_path: bool) -> str:
    prefix = f"{record['image_path']}: " if include_path else ""
    lines = [prefix + format_figures(record, record["subject"])]
    lines += [f"  {name}: {format_figures(zone, record['subject'])}" for name, zone in record.get("zones", {}).items()]
    if ground_plane := record.get("ground_plane"):
        lines.append(f"  {format_ground_plane(ground_plane)}")
    return "\n".join(map(escape_text, lines))


def print_results(run: "BatchRun", stdout_format: Literal["text", "json"] | None) -> int:
    """Print results to stdout, and warnings and errors to stderr. Return the number of failures."""
    paths, failure_count = run.source.input_paths, 0
    for error in run.kept_errors:
        failure_count += 1
        print_message(f"error: {error} (in an earlier run; --refresh retries it)")
    for record in track_progress(run.iterate_records(), "Counting", run.count_pending_images):
        if stdout_format == "json":
            print(json.dumps(record), flush=True)
        elif stdout_format == "text" and "error" not in record:
            include_path = len(paths) > 1 or record["image_path"] != str(paths[0])
            print(format_record(record, include_path=include_path), flush=True)
        for warning in record.get("warnings", ()):
            print_message(f"warning: {record['image_path']}: {warning}")
        if "error" in record:
            failure_count += 1
            print_message(f"error: {record['error']}")
    for directory in run.source.empty_directories:
        failure_count += 1
        print_message(f"error: {directory}: no images in this directory (hidden files and overlays are skipped)")
    return failure_count


def load_optional_scene(path: Path | None) -> "Scene | None":
    if path is None:
        return None
    from crowdtally.scenes.scene import load_scene

    return load_scene(path)


def run_count(
    paths: Annotated[list[Path], typer.Argument(help="Images, and directories to search.", readable=False)],
    as_json: JsonOption = False,
    scene: Annotated[Path | None, typer.Option(help="A scene file, whose zones are measured.")] = None,
    model: ModelOption = "fast",
    scale: ScaleOption = None,
    csv: Annotated[
        Path | None,
        typer.Option(help="Write one row per image; `-` is stdout. A rerun resumes.", rich_help_panel=CSV_PANEL),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an existing CSV file or statement.", rich_help_panel=CSV_PANEL)
    ] = False,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Count failed and changed images again.", rich_help_panel=CSV_PANEL)
    ] = False,
    overlay_directory: Annotated[
        Path | None, typer.Option("--overlay-dir", help="Save each photo with its count.", rich_help_panel=FILES_PANEL)
    ] = None,
    overlay_style: Annotated[
        Literal["points", "heatmap"], typer.Option(help="What an overlay shows.", rich_help_panel=FILES_PANEL)
    ] = "points",
    report_path: Annotated[
        Path | None, typer.Option("--report", help="Write a printable HTML statement.", rich_help_panel=FILES_PANEL)
    ] = None,
    blur_heads: Annotated[
        bool, typer.Option("--blur-heads", help="Obscure the heads in all pictures.", rich_help_panel=FILES_PANEL)
    ] = False,
    density_directory: Annotated[
        Path | None, typer.Option("--density-dir", help="Save density maps as .npy.", rich_help_panel=FILES_PANEL)
    ] = None,
    device: DeviceOption = "cpu",
    threads: Annotated[
        int | None, typer.Option(min=1, help="Default: one per core.", rich_help_panel=RESOURCES_PANEL)
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run on Ray: `auto` or HOST:PORT.", rich_help_panel=RESOURCES_PANEL),
    ] = None,
) -> None:
    """Count the people in photos."""
    if overlay_directory is None and report_path is None and (blur_heads or overlay_style != "points"):
        raise UsageError("--blur-heads and --overlay-style apply to pictures: add --overlay-dir DIRECTORY or --report")
    if csv is None and (refresh or (overwrite and report_path is None)):
        raise UsageError("--overwrite and --refresh apply to a CSV file: add --csv PATH")
    if as_json and csv in STDOUT_PATHS:
        raise UsageError(f"--json and --csv {csv} both write to stdout: choose one")
    with shorten_startup():
        from crowdtally.batch.jobs import BatchSettings
        from crowdtally.batch.run import BatchRun

        settings = BatchSettings(
            model=model,
            device=device,
            scale=scale,
            scene=load_optional_scene(scene),
            overlay_directory=overlay_directory,
            overlay_style=overlay_style,
            blur_heads=blur_heads,
            density_directory=density_directory,
            include_points=as_json,
        )
        run = BatchRun(paths, settings, thread_count=threads, cluster_address=cluster)
    other_inputs = [scene] if scene else []
    with run:
        if report_path:
            from crowdtally.batch.statement import BatchStatement

            statement = BatchStatement(report_path, run, other_inputs, csv_path=csv, overwrite=overwrite)
        if csv:
            run.open_csv(csv, other_inputs=other_inputs, overwrite=overwrite, refresh=refresh)
        if run.kept_row_count:
            print_message(f"{csv}: resuming; rows kept: {run.kept_row_count:,} (--overwrite starts again)")
        failure_count = print_results(run, "json" if as_json else None if csv in STDOUT_PATHS else "text")
        if report_path:
            statement.write_file()
    if failure_count:
        raise typer.Exit(1)
