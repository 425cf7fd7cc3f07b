"""`crowdtally inspect`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from crowdtally.cli.count import escape_text, print_message
from crowdtally.cli.options import ColumnsOption, DeviceOption, JsonOption, OverwriteOption
from crowdtally.errors import ModelError, UsageError, require_extra

LEADING_KEYS = ("name", "path", "hash", "size_bytes", "subject", "terms", "scores")


def format_value(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(format_value, value)) or "none"
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 1e4 else f"{value:.4g}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {format_value(item)}" for key, item in value.items()) + "}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def format_table(table: dict[str, Any], indent: str = "") -> Iterator[str]:
    """Yield an indented `key: value` line for each entry."""
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield f"{indent}{key}:"
            yield from format_table(value, indent + "  ")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield f"{indent}{key}:"
            yield from (f"{indent}  - {format_value(item)}" for item in value)
        else:
            yield f"{indent}{key}: {format_value(value)}"


def read_description(path: Path) -> dict[str, Any]:
    """Return the card of a model file, with the file's path, hash and size."""
    from crowdtally.models.model_file import read_model_file

    file = read_model_file(path)
    file_facts = {"path": str(path), "hash": file.content_hash, "size_bytes": len(file.content)}
    return dict.fromkeys(LEADING_KEYS) | file_facts | file.card.model_dump(mode="json")


def format_description(description: dict[str, Any]) -> str:
    """Return the text form, with one line of scores per dataset. The training config is too long for a terminal."""
    scores = {name: format_value(metrics)[1:-1] for name, metrics in description["scores"].items()}
    provenance = description["provenance"] | {"config": "see --json"}
    return "\n".join(map(escape_text, format_table(description | {"scores": scores, "provenance": provenance})))


def run_inspect(
    models: Annotated[list[str], typer.Argument(help="`fast`, `accurate`, or the paths of model files.")],
    as_json: JsonOption = False,
    data: Annotated[
        list[Path] | None, typer.Option(help="Report on the learned domain space of this dataset. Repeatable.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(help="The directory of that report.", show_default="domain-report")
    ] = None,
    columns: ColumnsOption = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "cpu",
) -> None:
    """Print model cards: scores, training data, terms and settings."""
    from crowdtally.models.registry import resolve_model_path

    if output and not data:
        raise UsageError("--output is the directory of the domain report: add --data DATA")
    if data:
        require_extra("train", "crowdtally inspect --data")
    paths = [resolve_model_path(model) for model in models]
    has_failure = False
    for index, path in enumerate(paths):
        try:
            description = read_description(path)
        except ModelError as error:
            has_failure = True
            print_message(f"error: {error}")
            continue
        if as_json:
            print(json.dumps(description))
        else:
            print("\n" * bool(index) + format_description(description))
    if has_failure:
        raise typer.Exit(1)
    if data:
        from crowdtally.ablation.domain_report import write_domain_report

        report = write_domain_report(
            paths, data, output or Path("domain-report"), device, columns=columns, overwrite=overwrite
        )
        print(json.dumps({"domain_report": report}) if as_json else f"\n{report}")
