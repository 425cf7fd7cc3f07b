"""Count and locate people in photos and video.

`__init__.pyi` lists the public names, for type checkers and for this module, which imports each on first use.
"""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from crowdtally import errors

__version__ = "0.1.0"

_EXTRA_BY_PACKAGE = {
    "networks": "train",
    "export": "train",
    "training": "train",
    "finetuning": "train",
    "survey.views": "merge",
    "streams": "video",
    "video": "video",
}


@cache
def _read_exports() -> dict[str, str]:
    """Return the module that defines each public name."""
    import ast

    statements = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    return {alias.name: node.module for node in statements if isinstance(node, ast.ImportFrom) for alias in node.names}


def _require_name(name: str) -> None:
    for package, extra in _EXTRA_BY_PACKAGE.items():
        if _read_exports()[name].startswith(f"crowdtally.{package}."):
            errors.require_extra(extra, f"crowdtally.{name}")


def _is_available(name: str) -> bool:
    try:
        _require_name(name)
    except errors.UsageError:
        return False
    return True


def __getattr__(name: str) -> Any:
    if name == "__all__":  # `import *` and `help` get every listed name, so it omits those whose extra is missing
        return sorted(filter(_is_available, _read_exports()))
    if name not in _read_exports():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _require_name(name)
    return getattr(import_module(_read_exports()[name]), name)


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), *(name for name in globals() if name.startswith("__"))]
