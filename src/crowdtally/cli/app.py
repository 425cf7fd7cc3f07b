"""The `crowdtally` entry point."""

import io
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from crowdtally import __version__
from crowdtally.errors import CrowdtallyError

# The module crowdtally.cli.NAME defines `run_NAME`: a function, or a Typer group of subcommands.
COMMAND_NAMES = (
    "count",
    "merge",
    "verify",
    "example",
    "monitor",
    "serve",
    "dataset",
    "annotate",
    "finetune",
    "evaluate",
    "inspect",
    "train",
    "calibrate",
    "ablate",
)


def print_version(requested: bool) -> None:
    if requested:
        print(f"crowdtally {__version__}")
        raise typer.Exit


def declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=print_version, help="Print the version.")] = False,
) -> None:
    """Count and locate people in photos and video."""


def build_app(command_names: tuple[str, ...] = COMMAND_NAMES) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(declare_global_options)
    for name in command_names:
        command = getattr(import_module(f"crowdtally.cli.{name}"), f"run_{name}")
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run the command line and exit. Only the requested command is imported, which shortens start-up."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be outside the terminal's encoding
    requested_names = tuple(name for name in COMMAND_NAMES if name in arguments[:1])
    try:
        build_app(requested_names or COMMAND_NAMES)(arguments, prog_name="crowdtally")
    except CrowdtallyError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        cause = f"{os.fsdecode(error.filename)}: {error.strerror}" if isinstance(error.filename, str) else error
        print(f"error: {cause}", file=sys.stderr)
        sys.exit(1)
