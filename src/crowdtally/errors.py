"""Errors whose message is meant for users. The CLI prints them in one line, without a traceback."""

from importlib.util import find_spec

EXTRA_MODULES = {
    "heic": ["pillow_heif"],
    "video": ["av", "prometheus_client"],
    "merge": ["av", "cv2"],
    "web": ["fastapi", "uvicorn"],
    "train": ["torch", "timm", "lightning_fabric", "onnx"],
    "cluster": ["ray"],
}


class CrowdtallyError(Exception):
    """An input could not be processed. The message names the file and the cause."""

    exit_status = 1


class UsageError(CrowdtallyError):
    """An option, a setting or the installation does not allow the request."""

    exit_status = 2


class ImageError(CrowdtallyError):
    """An image could not be decoded."""


class ImageTooLargeError(ImageError):
    """An image exceeds the pixel limit."""


class ModelError(CrowdtallyError):
    """A model file is invalid, or its output is."""


class DatasetError(CrowdtallyError):
    """A dataset or a label file is invalid."""


def require_extra(extra: str, feature: str) -> None:
    """Raise a UsageError that gives the install command if `extra`, which `feature` needs, is not installed."""
    if not all(find_spec(module) for module in EXTRA_MODULES[extra]):
        raise UsageError(f'{feature} needs the {extra} extra: run `pip install ".[{extra}]"` in the crowdtally clone')
