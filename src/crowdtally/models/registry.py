"""Model names and paths."""

from pathlib import Path

from crowdtally.errors import UsageError

SHIPPED_DIRECTORY = Path(__file__).parent / "shipped"
SHIPPED_MODEL_NAMES = ("fast", "accurate")


def resolve_model_path(name_or_path: str | Path) -> Path:
    """Return the file of a shipped model's name, or the given path if it is a file."""
    is_shipped = isinstance(name_or_path, str) and name_or_path in SHIPPED_MODEL_NAMES
    path = SHIPPED_DIRECTORY / f"{name_or_path}.onnx" if is_shipped else Path(name_or_path).expanduser()
    if not path.is_file():
        raise UsageError(f"{path}: no such model file; expected {', '.join(SHIPPED_MODEL_NAMES)} or an .onnx file")
    return path
