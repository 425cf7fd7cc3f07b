"""`crowdtally verify`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from crowdtally.cli.count import escape_text, load_optional_scene, print_message
from crowdtally.cli.options import DeviceOption, JsonOption, ModelOption, OverwriteOption, ScaleOption
from crowdtally.cli.progress import track_progress
from crowdtally.errors import UsageError
from crowdtally.visualization.formatting import format_count, format_interval

run_verify = typer.Typer(no_args_is_help=True, help="Count a few patches by hand, for a total that you can publish.")


@run_verify.command("sample")
def run_sample(
    output_directory: Annotated[Path, typer.Option("--output", help="The check directory. A rerun keeps its counts.")],
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="Photos and directories. Omit them to add patches to a check.", readable=False),
    ] = None,
    patch_count: Annotated[int, typer.Option("--patches", min=1, help="How many patches to list in all.")] = 20,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the random draw.")] = 0,
    scene_path: Annotated[
        Path | None, typer.Option("--scene", help="Count only in its zones, and never in its ignored areas.")
    ] = None,
    zone_name: Annotated[str | None, typer.Option("--zone", help="Count only in this zone of the scene.")] = None,
    merge: Annotated[bool, typer.Option("--merge", help="Merge overlapping photos or a panning video first.")] = False,
    heads_per_patch: Annotated[float, typer.Option(help="Patch size, in heads that the model predicts.")] = 12.0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Start a new check; a different one is moved to a subdirectory.")
    ] = False,
    model: ModelOption = "fast",
    device: DeviceOption = "cpu",
    scale: ScaleOption = None,
) -> None:
    """Draw random patches, and write their pictures and patches.csv for a reviewer."""
    from crowdtally.inference.counter import CrowdCounter
    from crowdtally.survey.verification.directory import add_patches, sample_patches
    from crowdtally.survey.verification.sampling import SampleSettings

    scene = load_optional_scene(scene_path)
    settings = SampleSettings(seed=seed, heads_per_patch=heads_per_patch, scene=scene, zone_name=zone_name, merge=merge)
    if paths:
        sample = sample_patches(
            paths,
            output_directory,
            patch_count=patch_count,
            settings=settings,
            counter=CrowdCounter(model, device=device, scale=scale),
            overwrite=overwrite,
            track_progress=track_progress,
        )
    elif settings != SampleSettings() or (model, scale, overwrite) != ("fast", None, False):
        raise UsageError("without photos, `verify sample` adds patches, and takes only --output and --patches")
    else:
        sample = add_patches(output_directory, patch_count, track_progress=track_progress)
    if sample.archive_directory:
        print_message(f"moved the earlier check to {sample.archive_directory}")
    for line in (
        f"{sample.table_path} lists {sample.patch_count:,} of {sample.total_patch_count:,} patches in {sample.scope}.",
        "For each patch-NNN.jpg, in order, count the heads whose centre is inside the outline.",
        "Write the number in the count column: 0 for none, or ? if you cannot count it.",
        f"Then run: crowdtally verify estimate {output_directory}",
    ):
        print(escape_text(line))
    for label, messages in (("warning", sample.warnings), ("error", sample.errors)):
        for message in messages:
            print_message(f"{label}: {message}")
    raise typer.Exit(int(bool(sample.errors)))


@run_verify.command("estimate")
def run_estimate(
    directory: Annotated[Path, typer.Argument(help="The --output directory of `verify sample`.")],
    as_json: JsonOption = False,
    report_path: Annotated[Path | None, typer.Option("--report", help="Write a printable HTML statement.")] = None,
    blur_heads: Annotated[bool, typer.Option("--blur-heads", help="Obscure the heads in the statement.")] = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Estimate the total from the counts in patches.csv."""
    from crowdtally.survey.verification.directory import estimate_count

    if report_path is None and (blur_heads or overwrite):
        raise UsageError("--blur-heads and --overwrite apply to the statement: add --report FILE.html")
    estimate = estimate_count(directory, report_path=report_path, blur_heads=blur_heads, overwrite=overwrite)
    if as_json:
        print(json.dumps(estimate.to_dict()))
    else:
        interval = "every patch is counted" if estimate.is_exact else format_interval(*estimate.confidence_interval)
        print(escape_text(f"{format_count(estimate.count, estimate.subject)} ({interval}) in {estimate.scope}"))
        print(
            f"  counted by hand: {estimate.reviewer_count:,} in {estimate.patch_count:,} of "
            f"{estimate.total_patch_count:,} patches; the model alone: {estimate.model_count:,.0f}"
        )
        if not estimate.is_exact:
            print("  the interval covers sampling error only; more patches narrow it")
    for warning in estimate.warnings:
        print_message(f"warning: {warning}")
