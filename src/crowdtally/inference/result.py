"""The result type that zones, overlays, writers, the CLI and the server all take."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crowdtally.models.card import ModelCard


@dataclass(frozen=True, eq=False)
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
