"""`crowdtally ablate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from crowdtally.cli.options import ClassesOption, ColumnsOption, OverridesOption, OverwriteOption
from crowdtally.errors import CrowdtallyError, UsageError, require_extra
from crowdtally.files import OutputGuard


def run_ablate(
    preset: Annotated[
        str,
        typer.Argument(
            help="A TOML file, or `mdknet-short`, `mdknet-table-1` to `-9`, `mdknet-normalization`, `hygnn-short`, "
            "`hygnn-table-1`, `hygnn-table-2` or `combined-short`."
        ),
    ],
    output: Annotated[Path, typer.Option(help="The directory of the runs and tables. Unfinished runs resume.")],
    data: Annotated[list[Path] | None, typer.Option(help="A dataset, as one domain. Repeatable.")] = None,
    classes: ClassesOption = None,
    columns: ColumnsOption = None,
    overrides: OverridesOption = None,
    rows: Annotated[list[str] | None, typer.Option("--row", help="Run only this row. Repeatable.")] = None,
    seed_count: Annotated[int, typer.Option("--seeds", min=1, max=100, help="The number of seeds per row.")] = 1,
    device: Annotated[
        Literal["auto", "cpu", "cuda"] | None, typer.Option(help="For training and scoring. Default: a GPU, if any.")
    ] = None,
    job_count: Annotated[int, typer.Option("--jobs", min=1, max=256, help="Runs at a time, on one device.")] = 1,
    tabulate: Annotated[bool, typer.Option("--tabulate", help="Tabulate the finished runs; train nothing.")] = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Train and score the rows of a paper's table, and write OUTPUT/table.md and OUTPUT/table.json."""
    from crowdtally.ablation.preset import load_preset, resolve_preset_path
    from crowdtally.ablation.table import check_table_paths, write_tables

    preset_path = resolve_preset_path(preset)
    settings = load_preset(preset_path)
    failures = []
    if tabulate and not output.is_dir():
        raise UsageError(f"{output}: no such directory to tabulate")
    check_table_paths(output, OutputGuard([preset_path, *(data or ())], overwrite=overwrite))
    if not tabulate:
        require_extra("train", "crowdtally ablate")
        from crowdtally.ablation.planning import AblationRequest, plan_tasks
        from crowdtally.ablation.runner import run_tasks

        overrides = [*(overrides or ()), *([f"runtime.device={device}"] if device else ())]
        request = AblationRequest(output, data or (), classes, overrides, rows or (), seed_count, job_count, columns)
        tasks = plan_tasks(settings, preset_path.parent, request)
        failures = run_tasks(tasks, job_count, lambda: write_tables(settings, output))
    print(write_tables(settings, output), end="")
    if failures:
        raise CrowdtallyError(f"{len(failures)} run(s) failed; the same command retries them")
