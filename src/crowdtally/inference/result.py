"""The result type that zones, overlays, writers, the CLI and the server all take."""

import io
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crowdtally.errors import CrowdtallyError
from crowdtally.images.decoding import ImageSource, load_image
from crowdtally.inference.counted_images import COUNTED_IMAGES
from crowdtally.models.card import ModelCard

NOTEBOOK_MAX_SIDE = 1024


@dataclass(frozen=True, eq=False, repr=False)
class CountResult:
    """The count of one image. Coordinates are pixels of the original, upright image, from its top left corner."""

    image_path: str | None
    width: int
    height: int
    count: float
    prediction_interval: tuple[float, float]
    points: NDArray[np.float32]  # (round(count), 2): x, y, by descending score
    point_scores: NDArray[np.float32]  # (round(count),): 0 to 1
    density_map: NDArray[np.float32]  # (rows, columns), sums to count
    cell_size: tuple[float, float]  # width and height of a density cell; the last row and column may overhang
    head_size_map: NDArray[np.float32] | None  # head size per density cell; None if the model predicts none
    scale: float  # the resize factor at which the image was counted
    is_blank: bool
    warnings: tuple[str, ...]
    card: ModelCard
    model_hash: str
    opacity_map: NDArray[np.float32] | None = None  # the opaque share of each density cell; None if all are opaque

    def __repr__(self) -> str:
        low, high = self.prediction_interval
        parts = [f"count={self.count:.1f}", f"prediction_interval=({low:.1f}, {high:.1f})"]
        parts += [f"{name}={value!r}" for name in ("image_path", "warnings") if (value := getattr(self, name))]
        return f"CountResult({', '.join(parts)})"

    def _repr_png_(self) -> bytes | None:
        """Return the overlay that a notebook shows. Without the counted image, it shows the repr."""
        try:
            overlay = self.draw_overlay(max_side=NOTEBOOK_MAX_SIDE)
        except CrowdtallyError:
            return None
        overlay.save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()

    def draw_overlay(
        self,
        image: ImageSource | None = None,
        *,
        style: Literal["points", "heatmap"] = "points",
        blur_heads: bool = False,
        max_side: int | None = None,
    ) -> Image.Image:
        """Return the counted image, shrunk to `max_side`, with this result drawn on it.

        `image` is needed only if the counted one is no longer available: see `CountedImages`.
        """
        from crowdtally.visualization.overlay import draw_overlay  # the one exception to the layer rule

        pixels = COUNTED_IMAGES.load_image(self, max_side) if image is None else load_image(image, max_side)
        return draw_overlay(pixels, self, style, blur_heads=blur_heads)

    def locate_cells(self, points: NDArray[np.floating]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the row and column indices of the map cells that are nearest to `points` (N, 2)."""
        last_cell = np.subtract(self.density_map.shape[::-1], 1)
        columns, rows = np.nan_to_num(points / self.cell_size).clip(0, last_cell).astype(np.intp).T
        return rows, columns

    def to_dict(self, *, include_points: bool = True) -> dict[str, Any]:
        """Return the object that `count --json` prints."""
        record: dict[str, Any] = {
            "image_path": self.image_path,
            "width": self.width,
            "height": self.height,
            "count": self.count,
            "prediction_interval": list(self.prediction_interval),
        }
        if include_points:
            record["points"] = self.points.astype(np.float64).round(2).tolist()
            record["point_scores"] = self.point_scores.astype(np.float64).round(3).tolist()
        return record | {
            "scale": self.scale,
            "subject": self.card.subject,
            "model": {"name": self.card.name, "hash": self.model_hash},
            "warnings": list(self.warnings),
        }
