"""Find how far a camera's view has moved, by phase correlation of two frames' edge orientations."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from crowdtally.video.health.appearance import Appearance, FloatMap

MIN_PEAK_SCORE = 8.0  # standard deviations of the cross-correlation
MIN_DISPLACEMENT_SCORE = 12.0
MAX_SHAKE = 0.02  # of the frame's diagonal
ROTATIONS_DEGREES = (-14, -10.5, -7, -3.5, 3.5, 7, 10.5, 14)
ZOOM_FACTORS = (0.85, 0.92, 1.08, 1.17)


@dataclass(frozen=True)
class Alignment:
    shift: tuple[int, int]  # rows and columns of the maps; zero without a correlation peak
    score: float
    displacement: str | None = None  # describes a movement beyond MAX_SHAKE


def correlate_spectra(current: NDArray[np.complex64], reference: NDArray[np.complex64]) -> FloatMap:
    """Return the score of each shift, with zero shift at the centre."""
    product = current * reference.conj()
    correlation = fft.fftshift(fft.ifft2(product / (np.abs(product) + 1e-3) ** 0.75).real)
    scores: FloatMap = (correlation - correlation.mean()) / (correlation.std() + 1e-9)
    return scores


def estimate_shift(current: Appearance, reference: Appearance) -> Alignment:
    scores = correlate_spectra(current.spectrum, reference.spectrum)
    height, width = scores.shape
    diagonal = np.hypot(height, width)
    rows, columns = np.ogrid[-height // 2 : height // 2, -width // 2 : width // 2]
    near_scores = np.where(rows**2 + columns**2 <= (MAX_SHAKE * diagonal) ** 2, scores, 0)
    # A vehicle or a marching crowd also gives a distant peak, but then the background keeps its own.
    is_displaced = scores.max() >= max(MIN_DISPLACEMENT_SCORE, 2.5 * near_scores.max())
    scores = scores if is_displaced else near_scores
    row, column = divmod(int(scores.argmax()), width)
    shift = (row - height // 2, column - width // 2) if scores.max() >= MIN_PEAK_SCORE else (0, 0)
    displacement = f"the view shifted by {np.hypot(*shift) / diagonal:.0%} of its diagonal" if is_displaced else None
    return Alignment(shift, float(scores.max()), displacement)


def find_rotation_or_zoom(current: Appearance, reference: Appearance, unrotated_score: float) -> str | None:
    """Describe the rotation or zoom that aligns the frames far better than a shift alone does, if there is one."""
    field = fft.ifft2(current.spectrum)
    center = np.divide(field.shape, 2)
    candidates = {f"the view rotated by about {angle:+.0f} degrees": (angle, 1.0) for angle in ROTATIONS_DEGREES}
    candidates |= {f"the view zoomed by a factor of about {zoom:.1f}": (0, zoom) for zoom in ZOOM_FACTORS}
    best_score, best_description = max(MIN_DISPLACEMENT_SCORE, 1.3 * unrotated_score), None
    for description, (angle, zoom) in candidates.items():
        rotation = complex(np.exp(1j * np.radians(angle)))
        matrix = zoom * np.array([[rotation.real, rotation.imag], [-rotation.imag, rotation.real]])
        warped = ndimage.affine_transform(field, matrix, center - matrix @ center, order=0) / rotation**2
        if (score := float(correlate_spectra(fft.fft2(warped), reference.spectrum).max())) > best_score:
            best_score, best_description = score, description
    return best_description
