"""`crowdtally finetune`."""

import json
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from crowdtally.cli.options import ClassesOption, ColumnsOption, DeviceOption, JsonOption, ModelOption
from crowdtally.cli.progress import create_progress
from crowdtally.errors import require_extra
from crowdtally.finetuning import DEFAULT_TIME_BUDGET_SECONDS

PROGRESS_TOTAL = 100


def run_finetune(
    data: Annotated[Path, typer.Argument(help="Labelled images: a directory, a label file or a zip archive.")],
    output: Annotated[Path, typer.Option(help="The .onnx file to write. It must not exist, unless --overwrite.")],
    model: ModelOption = "fast",
    subject: Annotated[
        str | None, typer.Option(help="Plural noun of what is counted, such as `birds`. Default: the base model's.")
    ] = None,
    classes: ClassesOption = None,
    columns: ColumnsOption = None,
    time_budget: Annotated[
        float, typer.Option(metavar="SECONDS", help="Time for the whole command.")
    ] = DEFAULT_TIME_BUDGET_SECONDS,
    scale: Annotated[
        float | None, typer.Option(help="Resize factor for training and counting. Default: chosen from the labels.")
    ] = None,
    keep_worse: Annotated[
        bool, typer.Option("--keep-worse", help="Write the fine-tuned weights even if the held-out error did not fall.")
    ] = False,
    quantize: Annotated[
        bool, typer.Option("--quantize", help="Convert to int8, which counts faster. Adds about a minute.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the model file at --output.")] = False,
    device: DeviceOption = "cpu",
    as_json: JsonOption = False,
) -> None:
    """Fine-tune a model on a few labelled images, and report its error before and after on held-out ones."""
    start_time = time.monotonic()
    require_extra("train", "crowdtally finetune")
    from crowdtally.finetuning.run import finetune_model

    with create_progress() if sys.stderr.isatty() else nullcontext() as progress:

        def report_progress(fraction: float) -> None:
            if progress is not None:
                task = progress.task_ids[0] if progress.task_ids else progress.add_task("fine-tuning")
                progress.update(task, total=PROGRESS_TOTAL, completed=fraction * PROGRESS_TOTAL)

        result = finetune_model(
            data,
            output,
            model=model,
            subject=subject,
            classes=classes,
            columns=columns,
            time_budget_seconds=time_budget,
            scale=scale,
            keep_worse=keep_worse,
            quantize=quantize,
            overwrite=overwrite,
            device=device,
            start_time=start_time,
            report_progress=report_progress,
        )
    print(json.dumps(result.to_dict()) if as_json else result.format_summary())
