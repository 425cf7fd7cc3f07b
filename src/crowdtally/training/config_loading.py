"""Reads a training config: a TOML file or a shipped name, what it extends, and `--set` overrides."""

import difflib
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crowdtally.errors import UsageError
from crowdtally.settings import read_toml, validate_settings
from crowdtally.training.config import TrainingConfig

CONFIG_DIRECTORY = Path(__file__).parent.parent / "configs"


def list_config_names() -> list[str]:
    return sorted(path.stem for path in CONFIG_DIRECTORY.glob("*.toml"))


def resolve_config_path(name_or_path: str | Path, directory: Path) -> Path:
    names = list_config_names()
    if name_or_path in names:
        return CONFIG_DIRECTORY / f"{name_or_path}.toml"
    if (directory / name_or_path).is_file():
        return directory / name_or_path
    matches = difflib.get_close_matches(str(name_or_path), names, n=1)
    hint = f"did you mean {matches[0]!r}?" if matches else f"the shipped configs are {', '.join(names)}"
    raise UsageError(f"{name_or_path}: no such config file or shipped config; {hint}")


def merge_tables(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge tables recursively; any other value of `overrides`, a list included, replaces that of `base`."""
    return base | {
        key: merge_tables(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in overrides.items()
    }


def read_config_tables(path: Path, descendants: tuple[Path, ...] = ()) -> dict[str, Any]:
    if path.resolve() in descendants:
        raise UsageError(f"{path}: `extends` forms a cycle")
    tables = {"name": path.stem} | read_toml(path)
    if "extends" not in tables:
        return tables
    parent_path = resolve_config_path(str(tables.pop("extends")), path.parent)
    return merge_tables(read_config_tables(parent_path, (*descendants, path.resolve())), tables)


def parse_override(override: str) -> dict[str, Any]:
    """Return `a.b=1` as {"a": {"b": 1}}. A value that is not valid TOML is a string."""
    key, separator, text = (part.strip() for part in override.partition("="))
    if not key or not separator:
        raise UsageError(f"--set {override}: expected KEY=VALUE, such as train.steps=500")
    try:
        value: Any = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    for part in reversed(key.split(".")):
        value = {part: value}
    return dict(value)


def load_config(
    name_or_path: str | Path,
    overrides: Sequence[str] = (),
    dataset_paths: Sequence[str | Path] = (),
    classes: list[str] | None = None,
    columns: str | None = None,
) -> TrainingConfig:
    """Return the validated config. `dataset_paths`, if any, replace its datasets, each as one domain."""
    tables = read_config_tables(resolve_config_path(name_or_path, Path()))
    for override in overrides:
        tables = merge_tables(tables, parse_override(override))
    if dataset_paths:
        datasets = [{"path": str(path), "classes": classes, "columns": columns} for path in dataset_paths]
        tables |= {"data_root": ".", "datasets": datasets}
    return validate_settings(TrainingConfig, tables, f"config {name_or_path}")
