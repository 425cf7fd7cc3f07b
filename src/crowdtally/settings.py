"""Typed settings read from TOML: training configs, scene files and camera lists."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from types import NoneType
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from crowdtally.errors import UsageError


class Settings(BaseModel):
    """An immutable table of settings. An unknown key is an error that suggests the closest known key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def check_keys(cls, values: Any) -> Any:
        """Reject unknown keys. TOML has no null, so the string "none" unsets a key whose type allows None."""
        if not isinstance(values, dict):
            return values
        for key in values:
            if key not in cls.model_fields:
                matches = difflib.get_close_matches(str(key).lower(), cls.model_fields, n=1)
                hint = f"did you mean {matches[0]!r}?" if matches else f"the keys are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key {key!r}; {hint}")
        return {
            key: None
            if isinstance(value, str) and value == "none" and NoneType in get_args(cls.model_fields[key].annotation)
            else value
            for key, value in values.items()
        }


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise UsageError(f"{path}: not valid UTF-8 TOML: {error}") from error


def describe_validation_error(error: ValidationError) -> str:
    """Return each fault as `key.path: cause`, joined by semicolons."""
    faults = (
        (".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")) for fault in error.errors()
    )
    return "; ".join(f"{location}: {cause}" if location else cause for location, cause in faults)


def validate_settings[T: BaseModel](settings_type: type[T], values: Mapping[str, Any], source: str) -> T:
    """Validate `values`, or raise a UsageError that names `source` and each invalid key."""
    try:
        return settings_type.model_validate(values)
    except ValidationError as error:
        raise UsageError(f"{source}: {describe_validation_error(error)}") from error
