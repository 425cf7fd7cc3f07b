"""What registration keeps of a view in place of its pixels: keypoints, a thumbnail and a measure of quality."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crowdtally.images.decoding import Size, scale_size
from crowdtally.survey.views.geometry import Points

type GrayImage = NDArray[Any]  # (rows, columns), uint8

MAX_ANALYSIS_PIXELS = 2_500_000
DETECTION_PIXELS = 500_000
KEYPOINT_COUNT = 2500
THUMBNAIL_PIXELS = 150_000
SHARPNESS_FACTOR = 4
SHARP_COARSE_RATIO = 0.7
SHARPNESS_EXPONENT = 1.6  # enlarging a photo by 2 then halves its quality, so it gains nothing
MIN_DETAIL = 20.0  # a dim or faded image has less, and counts as less sharp
CLIPPED_LEVELS = (5, 250)


@dataclass(frozen=True, eq=False)
class ViewFeatures:
    size: Size  # of the upright frame
    points: Points  # in the frame's pixels, by descending response
    descriptors: NDArray[np.uint8]  # (N, 128): SIFT
    pixel_size: float  # of the image in which `points` were detected, in the frame's pixels
    thumbnail: GrayImage
    quality: float  # detail per pixel: lower if blurred, enlarged, dim or clipped


def get_size(gray: GrayImage) -> Size:
    return gray.shape[1], gray.shape[0]


def shrink_image(gray: GrayImage, max_pixel_count: float) -> GrayImage:
    scale = math.sqrt(max_pixel_count / gray.size)
    return gray if scale >= 1 else cv2.resize(gray, scale_size(get_size(gray), scale), interpolation=cv2.INTER_AREA)


def convert_to_gray(image: Image.Image) -> GrayImage:
    return shrink_image(np.asarray(image.convert("L")), MAX_ANALYSIS_PIXELS)


def measure_detail(gray: GrayImage) -> list[float]:
    """Return the mean absolute second derivative along each axis."""
    return [cv2.norm(cv2.Sobel(gray, cv2.CV_16S, *orders), cv2.NORM_L1) / gray.size for orders in ((2, 0), (0, 2))]


def measure_sharpness(gray: GrayImage) -> float:
    """Compare the more blurred axis's fine detail with the coarse detail. A sharp photo gives 0.5 to 1.

    Noise passes for fine detail in a heavily blurred image, so a lack of detail at the next scale lowers the value.
    """
    medium = shrink_image(gray, gray.size / SHARPNESS_FACTOR**2)
    levels = [
        measure_detail(image) for image in (gray, medium, shrink_image(medium, medium.size / SHARPNESS_FACTOR**2))
    ]
    fine_ratio, coarse_ratio = (math.sqrt(min(fine) / max(*coarse, MIN_DETAIL)) for fine, coarse in pairwise(levels))
    return fine_ratio * min(coarse_ratio / SHARP_COARSE_RATIO, 1.0)


def extract_features(gray: GrayImage, size: Size, detail: int = 1) -> ViewFeatures:
    """`gray` shows the frame of `size` at any resolution. `detail` multiplies the pixels and the keypoints."""
    # Local equalisation spreads the keypoints over the frame, whatever its exposure.
    equalized = cv2.createCLAHE(3.0, (4, 4)).apply(shrink_image(gray, detail * DETECTION_PIXELS))
    detector = cv2.SIFT.create(detail * KEYPOINT_COUNT, 3, 0.02, 10, 1.6, cv2.CV_8U, True)
    keypoints, descriptors = detector.detectAndCompute(equalized, None)
    order = np.argsort([-keypoint.response for keypoint in keypoints], kind="stable")[: detail * KEYPOINT_COUNT]
    pixel_sizes = np.divide(size, get_size(equalized))
    thumbnail = shrink_image(gray, detail * THUMBNAIL_PIXELS)
    clipped_share = np.mean((thumbnail < CLIPPED_LEVELS[0]) | (thumbnail > CLIPPED_LEVELS[1]))
    return ViewFeatures(
        size=size,
        points=(np.reshape([keypoint.pt for keypoint in keypoints], (-1, 2))[order] + 0.5) * pixel_sizes,
        descriptors=np.asarray(descriptors[order] if keypoints else np.empty((0, 128)), np.uint8),
        pixel_size=float(pixel_sizes.max()),
        thumbnail=thumbnail,
        quality=max(measure_sharpness(gray) ** SHARPNESS_EXPONENT * float(1 - clipped_share / 2), 1e-3),
    )


def normalize_descriptors(descriptors: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return RootSIFT descriptors, which have unit length (Arandjelović and Zisserman, CVPR 2012)."""
    values = descriptors.astype(np.float32)
    normalized: NDArray[np.float32] = np.sqrt(values / np.maximum(values.sum(axis=1, keepdims=True), 1))
    return normalized
