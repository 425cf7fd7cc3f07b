"""Check a homography against the pixels of the whole overlap that it predicts.

Keypoints alone also match on a watermark, a clock or rows of seats.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from crowdtally.survey.views import geometry
from crowdtally.survey.views.features import GrayImage, get_size, shrink_image
from crowdtally.survey.views.geometry import Homography

type FloatImage = NDArray[Any]

COMPARED_PIXELS = 40_000
BLOCK_SIZE = 16
MAX_BLOCK_SHIFT = 2  # allows for parallax and lens distortion
MIN_BLOCK_CORRELATION = 0.6
MIN_BLOCK_ENERGY = 0.05  # of a normalised texture; a block with less is flat
MIN_BLOCK_COUNT = 4
MIN_PART_SHARE = 0.15
NOISE_LEVEL = 1.5  # in grey levels
PEAK_RADIUS, MAX_PERIOD = 4, 48


@dataclass(frozen=True)
class Agreement:
    share: float = 0.0  # of the overlap's textured blocks that correlate
    spread: float = 0.0  # the share of its 3 x 3 parts in which MIN_PART_SHARE of the blocks do
    correlation: float = 0.0  # of the whole overlap
    shifted_correlation: float = 0.0  # the highest at any other offset

    @property
    def is_periodic(self) -> bool:
        """Whether another offset explains the overlap about as well."""
        gain = self.correlation - self.shifted_correlation
        return gain < 0.25 * self.correlation and gain < 0.5 * (1 - self.shifted_correlation)


def extract_texture(gray: GrayImage) -> FloatImage:
    """Band-pass and normalise the local contrast, which removes exposure."""
    values = gray.astype(np.float32)
    detail = cv2.GaussianBlur(values, (0, 0), 0.8) - cv2.GaussianBlur(values, (0, 0), 2.5)
    texture: FloatImage = detail / np.sqrt(cv2.blur(detail * detail, (BLOCK_SIZE, BLOCK_SIZE)) + NOISE_LEVEL**2)
    return texture


def warp_gray(gray: GrayImage, homography: Homography, size: tuple[int, int]) -> GrayImage:
    """Warp without aliasing."""
    center = geometry.transform_points(geometry.invert_homography(homography), np.array([size]) / 2)[0]
    shrunk = shrink_image(gray, gray.size * geometry.compute_local_scales(homography, center).prod())
    matrix = geometry.convert_to_pixel_indices(homography @ geometry.create_resize(get_size(shrunk), get_size(gray)))
    return cv2.warpPerspective(shrunk, matrix, size, borderMode=cv2.BORDER_REPLICATE)


def average_blocks(values: FloatImage) -> FloatImage:
    return cv2.resize(values, None, fx=1 / BLOCK_SIZE, fy=1 / BLOCK_SIZE, interpolation=cv2.INTER_AREA)


def compare_blocks(first: FloatImage, second: FloatImage, mask: FloatImage) -> tuple[float, float]:
    """Return an Agreement's share and spread."""
    first_energy, second_energy, coverage = map(average_blocks, (first * first, second * second, mask))
    is_textured = (np.maximum(first_energy, second_energy) > MIN_BLOCK_ENERGY) & (coverage > 0.6)
    shifts = product(range(-MAX_BLOCK_SHIFT, MAX_BLOCK_SHIFT + 1), repeat=2)
    covariance = np.max([average_blocks(first * np.roll(second, shift, (0, 1))) for shift in shifts], axis=0)
    is_agreeing = covariance > MIN_BLOCK_CORRELATION * np.sqrt(first_energy * second_energy) + 1e-3
    is_agreeing &= is_textured
    part_shares = cv2.resize(is_agreeing.astype(np.float32), (3, 3), interpolation=cv2.INTER_AREA)
    share = is_agreeing.sum() / max(is_textured.sum(), MIN_BLOCK_COUNT)
    return float(share), float(np.mean(part_shares >= MIN_PART_SHARE))


def correlate_offsets(first: FloatImage, second: FloatImage) -> FloatImage:
    return cv2.matchTemplate(np.pad(first, MAX_PERIOD), second, cv2.TM_CCORR)


def measure_agreement(source: GrayImage, target: GrayImage, homography: Homography, margin: float = 0.0) -> Agreement:
    """Compare two images, less the share `margin` of each side. `homography` maps `source` pixels to `target`'s."""
    overlap = geometry.project_polygon(
        homography,
        geometry.get_corners(get_size(source), margin),
        geometry.get_corners(get_size(target), margin)[::2].ravel(),
    )
    source_area = geometry.find_overlap(homography, get_size(source), get_size(target)).area
    if min(overlap.area, source_area) < MIN_BLOCK_COUNT * BLOCK_SIZE**2:
        return Agreement()
    left, top, right, bottom = overlap.bounds
    scale = math.sqrt(min(COMPARED_PIXELS, source_area, overlap.area) / overlap.area)
    width, height = (BLOCK_SIZE * max(1, round(side * scale / BLOCK_SIZE)) for side in (right - left, bottom - top))
    to_window = np.diag([width / (right - left), height / (bottom - top), 1]) @ geometry.create_translation(-left, -top)
    mask = np.zeros((height, width), np.float32)
    outline = geometry.transform_points(to_window, np.array(overlap.exterior.coords))
    cv2.fillConvexPoly(mask, outline.astype(np.int32), (1.0,))
    first = extract_texture(warp_gray(source, to_window @ homography, (width, height))) * mask
    second = extract_texture(warp_gray(target, to_window, (width, height))) * mask

    energy = math.sqrt(float(np.square(first).sum() * np.square(second).sum())) + 1e-6
    overlap_shares = np.maximum(correlate_offsets(mask, mask) / mask.sum(), 0.5)
    correlations = correlate_offsets(first, second) / overlap_shares / energy
    peak = slice(MAX_PERIOD - PEAK_RADIUS, MAX_PERIOD + PEAK_RADIUS + 1)
    correlation = float(correlations[peak, peak].max())
    correlations[peak, peak] = 0
    return Agreement(*compare_blocks(first, second, mask), correlation, float(correlations.max()))
