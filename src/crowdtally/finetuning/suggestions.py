"""Selects the frames most worth labelling: those that the model is unsure of, and that differ from each other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crowdtally.inference.result import CountResult

GRID_SIZE = (8, 8)


class FrameSummary(NamedTuple):
    uncertainty: float
    appearance: NDArray[np.float32]  # mean colour on a coarse grid
    layout: NDArray[np.float32]  # square root of the count on a coarse grid
    is_blank: bool


def summarize_frame(result: CountResult, image: Image.Image) -> FrameSummary:
    """Uncertainty is the mean doubt of the points times the logarithm of the count: empty frames teach least."""
    doubt = 1 - float(result.point_scores.mean()) if len(result.point_scores) else 1.0
    mean_density = np.asarray(Image.fromarray(result.density_map).resize(GRID_SIZE, Image.Resampling.BOX))
    return FrameSummary(
        uncertainty=doubt * float(np.log1p(result.count)),
        appearance=np.asarray(image.resize(GRID_SIZE, Image.Resampling.BOX), dtype=np.float32).ravel(),
        layout=np.sqrt(mean_density.clip(0) * result.density_map.size).ravel(),
        is_blank=result.is_blank,
    )


def standardize_features(features: Sequence[NDArray[np.float32]]) -> NDArray[np.float64]:
    values = np.array(features, dtype=np.float64)
    return np.asarray(values / (np.sqrt(values.var(axis=0).sum()) or 1.0))


def suggest_frames(frames: Sequence[FrameSummary], frame_count: int) -> list[int]:
    """Return up to `frame_count` indices, best first, by farthest-point sampling weighted by uncertainty.

    Blank frames and copies of a selected frame are never returned.
    """
    indices = [index for index, frame in enumerate(frames) if not frame.is_blank]
    if not indices:
        return []
    features = np.hstack(
        [
            standardize_features([frames[index].appearance for index in indices]),
            standardize_features([frames[index].layout for index in indices]),
        ]
    )
    uncertainties = np.array([frames[index].uncertainty for index in indices])
    weights = 0.25 + uncertainties / (uncertainties.max() or 1.0)
    distances = np.full(len(indices), np.inf)
    selected: list[int] = []
    while len(selected) < frame_count and distances.max() > 0:
        best = int(np.argmax(weights * distances if selected else weights))
        selected.append(indices[best])
        distances = np.minimum(distances, np.linalg.norm(features - features[best], axis=1))
    return selected
