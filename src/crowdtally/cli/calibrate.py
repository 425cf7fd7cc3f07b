"""`crowdtally calibrate`."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from crowdtally.cli.options import ClassesOption, ColumnsOption, DeviceOption, OverwriteOption
from crowdtally.errors import DatasetError, require_extra
from crowdtally.files import OutputGuard, write_atomically


def run_calibrate(
    model: Annotated[str, typer.Argument(help="`fast`, `accurate`, or the path of a model file.")],
    data: Annotated[list[Path], typer.Option(help="A dataset, whose validation split is used. Repeatable.")],
    output: Annotated[Path, typer.Option(help="The calibrated model file.")],
    quantize: Annotated[bool, typer.Option(help="First convert the graph to int8, which is faster on a CPU.")] = False,
    classes: ClassesOption = None,
    columns: ColumnsOption = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "cpu",
) -> None:
    """Recalibrate a model's prediction interval, without training it."""
    require_extra("train", "crowdtally calibrate")
    from crowdtally.datasets.loading import load_dataset
    from crowdtally.datasets.splits import split_for_training
    from crowdtally.datasets.validation import check_training_data
    from crowdtally.export.calibration import calibrate_model
    from crowdtally.models.registry import check_model_output, resolve_model_path

    check_model_output(output, OutputGuard([resolve_model_path(model)], overwrite=overwrite))
    train_sets, validation_sets = {}, {}
    for path in data:
        dataset = load_dataset(path, classes=classes, columns=columns)
        check_training_data(dataset)
        name = str(path) if dataset.name in train_sets else dataset.name
        train_sets[name], validation_sets[name] = split_for_training(dataset)
        if not validation_sets[name]:
            raise DatasetError(f"{path}: too few images to hold out a validation split")
    with write_atomically(output) as temporary_path:
        shutil.copyfile(resolve_model_path(model), temporary_path)
        card = calibrate_model(temporary_path, validation_sets, device, train_sets if quantize else None)
    for name, metrics in card.scores.items():
        print(f"{name}: MAE {metrics['mae']:.1f}, interval coverage {metrics['interval_coverage']:.0%}")
    print(output)
