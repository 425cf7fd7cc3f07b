"""`crowdtally train`."""

from pathlib import Path
from typing import Annotated

import typer

from crowdtally.cli.options import ClassesOption, ColumnsOption, OverridesOption, OverwriteOption
from crowdtally.errors import require_extra


def run_train(
    config: Annotated[str, typer.Argument(help="A TOML file, or a shipped name such as `fast` or `mdknet-vcl`.")],
    output: Annotated[Path, typer.Option(help="The run's directory. A run that is already there resumes.")],
    data: Annotated[list[Path] | None, typer.Option(help="A dataset, as one domain. Repeatable.")] = None,
    classes: ClassesOption = None,
    columns: ColumnsOption = None,
    overrides: OverridesOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Train a model, and write it calibrated as OUTPUT/model.onnx."""
    require_extra("train", "crowdtally train")
    from crowdtally.training.config_loading import load_config
    from crowdtally.training.run import train_model

    result = train_model(
        load_config(config, overrides or (), data or (), classes, columns), output, overwrite=overwrite
    )
    if result is not None:
        for name, metrics in result.card.scores.items():
            print(f"{name}: MAE {metrics['mae']:.1f}, RMSE {metrics['rmse']:.1f}, F1 at 8 px {metrics['f1_8px']:.3f}")
        print(result.model_path)
