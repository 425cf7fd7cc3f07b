"""CSV rows of results."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

STDOUT_PATHS = (Path("-"), Path("/dev/stdout"))
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")
COUNT_COLUMNS = ("count", "interval_low", "interval_high")
ZONE_COLUMNS = (*COUNT_COLUMNS, "area_m2", "people_per_m2", "peak_people_per_m2")
IMAGE_COLUMNS = ("image_path", *COUNT_COLUMNS, "width", "height", "scale", "model", "model_hash", "warnings", "error")


def escape_cell[T](value: T) -> T | str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula. Numbers are unchanged."""
    if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_PREFIXES):
        return f"'{value}"
    return value


def escape_path(path: str | None) -> str | None:
    """Prefix `./` in place of an apostrophe, so that the cell is still a path to the same file."""
    return path if escape_cell(path) == path else f"./{path}"


def build_header(zone_names: Iterable[str] = ()) -> list[str]:
    zone_columns = (f"{name}.{column}" for name in zone_names for column in ZONE_COLUMNS)
    return [escape_cell(column) for column in (*IMAGE_COLUMNS, *zone_columns)]


def format_cells(record: Mapping[str, Any], columns: Sequence[str]) -> list[str]:
    low, high = record.get("prediction_interval", (None, None))
    values = {**record, "interval_low": low, "interval_high": high}
    return [
        "" if value is None else str(round(value, 4) if isinstance(value, float) else escape_cell(value))
        for value in map(values.get, columns)
    ]


def build_row(record: Mapping[str, Any], zone_names: Iterable[str] = ()) -> list[str]:
    """Return the cells under `build_header` for the `to_dict()` of a CountResult, a SceneResult or a CountFailure."""
    model, zones = record.get("model", {}), record.get("zones", {})
    text = {
        "image_path": escape_path(record.get("image_path")),
        "model": model.get("name"),
        "model_hash": model.get("hash"),
        "warnings": "; ".join(record.get("warnings", ())),
    }
    row = format_cells({**record, **text}, IMAGE_COLUMNS)
    for name in zone_names:
        row += format_cells(zones.get(name, {}), ZONE_COLUMNS)
    return row
