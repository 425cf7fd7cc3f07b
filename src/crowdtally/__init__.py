"""Count and locate people in photos and video."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from crowdtally.errors import CrowdtallyError

if TYPE_CHECKING:
    from crowdtally.inference.counter import CrowdCounter, count_image
    from crowdtally.inference.result import CountResult

__all__ = ["CountResult", "CrowdCounter", "CrowdtallyError", "count_image"]
__version__ = "0.1.0"

_MODULE_BY_NAME = {"CountResult": "result", "CrowdCounter": "counter", "count_image": "counter"}


def __getattr__(name: str) -> Any:
    """Import the public names on first use, so that `crowdtally --help` does not load NumPy or ONNX Runtime."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"crowdtally.inference.{_MODULE_BY_NAME[name]}"), name)
