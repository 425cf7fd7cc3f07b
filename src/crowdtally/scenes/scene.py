"""Read and write scene files."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crowdtally.errors import UsageError
from crowdtally.scenes.geometry import SceneError, validate_geometry
from crowdtally.scenes.schema import SCENE_VERSION, Scene
from crowdtally.settings import read_toml, validate_settings

__all__ = ["Scene", "SceneError", "build_scene", "format_scene", "load_scene", "parse_scene"]


def load_scene(path: str | Path) -> Scene:
    if not (values := read_toml(Path(path))):
        raise UsageError(f"{path}: the scene file is empty")
    return build_scene(values, str(path))


def parse_scene(text: str, source: str = "scene") -> Scene:
    """Parse TOML `text`. Errors name `source`."""
    try:
        values = tomllib.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source}: not valid TOML: {error}") from error
    return build_scene(values, source)


def build_scene(values: Mapping[str, Any], source: str = "scene") -> Scene:
    """Validate parsed TOML or JSON, such as `scene.model_dump(mode="json")`. Errors name `source`."""
    version = values.get("version")
    if isinstance(version, int) and version > SCENE_VERSION:
        raise UsageError(f"{source}: version {version} needs a newer crowdtally; this one reads {SCENE_VERSION}")
    scene = validate_settings(Scene, values, source)
    try:
        validate_geometry(scene)
    except SceneError as error:
        raise UsageError(f"{source}: {error}") from error
    return scene


def format_scene(scene: Scene) -> str:
    """Return TOML text that `parse_scene` reads back as an equal scene."""
    values: dict[str, Any] = {"version": scene.version} | scene.model_dump(mode="json", exclude_defaults=True)
    tables = [(f"[{key}]\n", values.pop(key)) for key in ("lens", "ground_plane") if key in values]
    tables += [(f"[[{key}]]\n", table) for key in ("zones", "ignored_areas") for table in values.pop(key, ())]
    return "\n".join(
        header + "".join(f"{key} = {format_value(value)}\n" for key, value in table.items())
        for header, table in [("", values), *tables]
    )


def format_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {format_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        is_single_table = len(value) == 1 and isinstance(value[0], dict)
        return format_value(value[0]) if is_single_table else f"[{', '.join(map(format_value, value))}]"
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")
