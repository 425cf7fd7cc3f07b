"""Options that several commands share."""

from typing import Annotated

import typer

ModelOption = Annotated[str, typer.Option("--model", help="`fast`, `accurate`, or the path of a model file.")]
DeviceOption = Annotated[str, typer.Option("--device", help="`cpu`, `cuda` or `cuda:N`.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object per line.")]
ScaleOption = Annotated[
    float | None, typer.Option("--scale", help="Resize factor before counting. Default: chosen for each image.")
]
ClassesOption = Annotated[
    list[str] | None, typer.Option("--class", help="Label class to count, where there are several. Repeatable.")
]
ColumnsOption = Annotated[
    str | None,
    typer.Option("--columns", help="A label table's columns: all in order (`id,x,y`), or by header (`x=Col,y=Row`)."),
]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace an existing output file, unless it is an input.")
]
OverridesOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a config key. Repeatable.")
]
