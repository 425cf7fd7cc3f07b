"""Model names and paths."""

from pathlib import Path

from crowdtally.errors import UsageError
from crowdtally.files import OutputGuard

SHIPPED_DIRECTORY = Path(__file__).parent / "shipped"
SHIPPED_MODEL_NAMES = ("fast", "accurate")


def resolve_model_path(name_or_path: str | Path) -> Path:
    """Return the file of a shipped model's name, or the given path if it is a file."""
    is_shipped = isinstance(name_or_path, str) and name_or_path in SHIPPED_MODEL_NAMES
    path = SHIPPED_DIRECTORY / f"{name_or_path}.onnx" if is_shipped else Path(name_or_path).expanduser()
    if not path.is_file():
        raise UsageError(f"{path}: no such model file; expected {', '.join(SHIPPED_MODEL_NAMES)} or an .onnx file")
    return path


def check_model_output(path: Path, guard: OutputGuard) -> None:
    """Refuse, before any training, a path that a model must not be written to."""
    if path.resolve().parent == SHIPPED_DIRECTORY.resolve():
        raise UsageError(f"{path}: it is in the directory of the shipped models; choose another path")
    guard.check_path(path)  # with no signature: an earlier model took minutes to make, and may be in use
