"""A preset: the rows of a paper's table as settings, and the figures that the paper prints for them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from crowdtally.errors import UsageError
from crowdtally.settings import Settings, read_toml, validate_settings

PRESET_DIRECTORY = Path(__file__).parent / "presets"


class Row(Settings):
    name: str = Field(pattern=r"^[a-z0-9][a-z0-9._-]*$")  # also a directory name
    config: str  # a shipped name, or a file relative to the preset
    overrides: list[str] = Field(default_factory=list)  # KEY=VALUE; they take precedence over --set
    subset_size: PositiveInt | None = None  # train on every combination of this many datasets; default: on all
    kmeans_row: str | None = None  # the row whose trained model is this row's domains.kmeans_model


class PublishedTable(Settings):
    source: str
    unit: str = "MAE / RMSE"
    columns: list[str]
    rows: dict[str, list[list[int | float]]]  # per method and column; an empty list where the paper has no figure

    @model_validator(mode="after")
    def check_row_lengths(self) -> Self:
        for name, cells in self.rows.items():
            if len(cells) != len(self.columns):
                raise ValueError(f"row {name!r} has {len(cells)} cells for {len(self.columns)} columns")
        return self


class Preset(Settings):
    version: Literal[1] = 1
    title: str
    counts_classes: bool = False  # also tabulate the classifier's prediction for the test images
    rows: list[Row] = Field(min_length=1)
    published: PublishedTable | None = None

    @model_validator(mode="after")
    def check_row_names(self) -> Self:
        sources = [(row.name, row.subset_size) for row in self.rows if row.kmeans_row is None]
        for row in self.rows:
            if sum(other.name == row.name for other in self.rows) > 1:
                raise ValueError(f"several rows are named {row.name!r}")
            if row.kmeans_row is not None and (row.kmeans_row, row.subset_size) not in sources:
                raise ValueError(
                    f"row {row.name!r}: kmeans_row {row.kmeans_row!r} must name a row with the same subset_size "
                    "and no kmeans_row"
                )
        return self

    def select_rows(self, names: Sequence[str]) -> list[Row]:
        """Return the rows in `names` and the rows that they depend on; all rows if `names` is empty."""
        rows = {row.name: row for row in self.rows}
        if unknown_names := [name for name in names if name not in rows]:
            raise UsageError(f"--row {unknown_names[0]}: no such row; the rows are {', '.join(rows)}")
        selected_names = {*names, *(rows[name].kmeans_row for name in names)}
        return [row for row in self.rows if not names or row.name in selected_names]


def list_preset_names() -> list[str]:
    return sorted(path.stem for path in PRESET_DIRECTORY.glob("*.toml"))


def resolve_preset_path(name_or_path: str) -> Path:
    names = list_preset_names()
    path = PRESET_DIRECTORY / f"{name_or_path}.toml" if name_or_path in names else Path(name_or_path)
    if not path.is_file():
        raise UsageError(f"{name_or_path}: no such preset file or shipped preset; the presets are {', '.join(names)}")
    return path


def load_preset(path: Path) -> Preset:
    return validate_settings(Preset, read_toml(path), str(path))
