"""Writes a matplotlib figure with the tag of the command that made it."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from crowdtally.files import write_atomically


def save_figure(figure: Figure, path: Path, tag: str, dpi: int = 110) -> None:
    """The suffix of `path` selects PNG, SVG, PDF or JPEG."""
    is_jpeg = path.suffix.lower() == ".jpg"
    options: dict[str, Any] = {"pil_kwargs": {"comment": tag}} if is_jpeg else {"metadata": {"Creator": tag}}
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=dpi, **options)
