"""Finds heads of any size and tilt, for recall rather than for a count.

The network scores heads best when they are upright and 30 to 100 pixels wide, so it runs on resized and rotated views
of the image. The density gate, the blank frame test and the user's model and scale play no part.
"""

import math
from collections.abc import Iterator
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageStat

from crowdtally.images.decoding import ImageReader, Size, scale_size
from crowdtally.images.pixel_modes import PADDING_COLOR
from crowdtally.inference.counter import CrowdCounter
from crowdtally.inference.peaks import get_cell_indices
from crowdtally.inference.tiling import TilePredictor

type Heads = NDArray[np.floating]  # (N, 4): x, y, size, score

# A view's side is the square root of its area, in pixels.
VIEW_SIDES = (56, 80, 112, 160, 224, 320, 448, 896, 1792, 3584)
ROTATED_VIEW_SIDES = (112, 224, 448)
BASE_SIDE_RANGE = (448, 1024)  # of the largest view, as far as BASE_SCALE_RANGE allows
BASE_SCALE_RANGE = (1 / 3, 2)  # at 1/3, a head of 24 pixels is still detectable
MIN_SIDE_RATIO = 1.15  # a view closer than this to the largest one is skipped
MAX_DIAGONAL_ASPECT_RATIO = 6  # a longer image is shrunk further, since its diagonal view is mostly padding
VIEW_MARGIN = 8

MIN_UPRIGHT_SCORE = 0.12
MIN_ROTATED_SCORES = {45: 0.45, -45: 0.45, 90: 0.55, -90: 0.55, 180: 0.6}  # by angle; rotated objects resemble heads
MIN_VIEW_HEAD_SIZE = 20  # smaller peaks are mostly false, and a real head is larger in the next view
MIN_SMALL_HEAD_SCORE = 0.2  # for such peaks in the largest view, which has no next view
MIN_ORIENTATION_EVIDENCE = 2.0  # a sum of squared scores over the views of one angle
MIN_ORIENTATION_GAIN = 1.3  # over the upright views' evidence
DUPLICATE_NEIGHBOR_COUNT = 12
DUPLICATE_SCORE_RATIO = 2

MIN_MEAN_BRIGHTNESS = 80
MAX_BRIGHTNESS_GAIN = 16


@cache
def load_search_counter() -> CrowdCounter:
    """Return the shipped model on one thread: batches, Ray workers and the server already run an image per core."""
    return CrowdCounter("fast", thread_count=1)


def brighten_image(image: Image.Image) -> Image.Image:
    """Lift the shadows of a dark image, as a viewer could, with a curve that does not clip highlights."""
    mean = ImageStat.Stat(image.convert("L")).mean[0]
    gain, values = np.clip(MIN_MEAN_BRIGHTNESS / max(mean, 1), 1, MAX_BRIGHTNESS_GAIN), np.arange(256)
    return image.point((255 * values * gain / (255 + values * (gain - 1))).round().astype(int).tolist() * 3)


def compute_side(size: Size) -> float:
    return math.sqrt(size[0] * size[1])


def detect_view_heads(image: Image.Image, side: float, angle: int) -> Heads:
    """Return the peaks of `image` at `side`, rotated anticlockwise by `angle` degrees, in pixels of `image`."""
    scale = side / compute_side(image.size)
    if angle % 90:
        scale *= min(1, math.sqrt(MAX_DIAGONAL_ASPECT_RATIO * min(image.size) / max(image.size)))
    size = scale_size(image.size, scale)
    view = Image.new("RGB", (size[0] + 2 * VIEW_MARGIN, size[1] + 2 * VIEW_MARGIN), PADDING_COLOR)
    view.paste(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=3), (VIEW_MARGIN, VIEW_MARGIN))
    view = view.rotate(angle, Image.Resampling.BILINEAR, expand=True, fillcolor=PADDING_COLOR)

    counter = load_search_counter()
    with ImageReader(view) as reader:
        predictor = TilePredictor(reader, counter.card, partial(counter.runtime.run_network, is_concurrent=True))
        prediction = predictor.predict_image(1)
    assert prediction.peaks is not None and prediction.head_sizes is not None
    peaks = prediction.peaks[prediction.peaks[:, 2] >= MIN_UPRIGHT_SCORE]
    sizes = prediction.head_sizes[get_cell_indices(peaks, counter.card.layout.density_stride)]

    cosine, sine = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    offsets = (peaks[:, :2] - np.divide(view.size, 2)) @ np.array([[cosine, sine], [-sine, cosine]])
    is_inside = (np.abs(offsets) <= np.divide(size, 2) + sizes[:, None] / 4).all(axis=1)
    heads: Heads = np.column_stack([(offsets / size + 0.5) * image.size, sizes / scale, peaks[:, 2]])[is_inside]
    return heads


def remove_weak_duplicates(heads: Heads) -> Heads:
    """Drop each detection that contains the centre of one with a similar size and a much higher score."""
    from scipy.spatial import KDTree

    if not len(heads):
        return heads
    ranks = range(1, min(DUPLICATE_NEIGHBOR_COUNT, len(heads)) + 1)
    distances, indices = KDTree(heads[:, :2]).query(heads[:, :2], k=list(ranks))
    sizes, scores = heads[:, 2:3], heads[:, 3:]
    is_same_head = (distances < sizes / 2) & (np.abs(np.log2(heads[indices, 2] / sizes)) < 1)
    is_duplicate: NDArray[np.bool_] = (is_same_head & (heads[indices, 3] > DUPLICATE_SCORE_RATIO * scores)).any(axis=1)
    return heads[~is_duplicate]


def search_heads(image: Image.Image) -> Heads:
    """Return the probable heads of the RGB `image`. A head is usually detected several times."""
    side = compute_side(image.size)
    base_size = scale_size(image.size, float(np.clip(np.clip(side, *BASE_SIDE_RANGE) / side, *BASE_SCALE_RANGE)))
    base = brighten_image(image.resize(base_size, Image.Resampling.BILINEAR))
    base_side = compute_side(base_size)
    sides = [*(side for side in VIEW_SIDES if side * MIN_SIDE_RATIO < base_side), base_side]
    rotated_sides = sorted({min(side, base_side) for side in ROTATED_VIEW_SIDES})
    detect_cached = cache(partial(detect_view_heads, base))

    def detect_heads(view_sides: list[float], angle: int, min_score: float = 0) -> Iterator[Heads]:
        for view_side in view_sides:
            heads = detect_cached(view_side, angle)
            is_large = heads[:, 2] * view_side / base_side >= MIN_VIEW_HEAD_SIZE
            is_kept = is_large | ((view_side == base_side) & (heads[:, 3] >= MIN_SMALL_HEAD_SCORE))
            yield heads[is_kept & (heads[:, 3] >= min_score)]

    detections = list(detect_heads(sides, 0))
    for angle, min_score in MIN_ROTATED_SCORES.items():
        detections += detect_heads(rotated_sides, angle, min_score)
    evidence = {
        angle: sum(np.square(detect_cached(view_side, angle)[:, 3]).sum() for view_side in rotated_sides)
        for angle in (0, *MIN_ROTATED_SCORES)
    }
    best_angle = max(evidence, key=evidence.__getitem__)
    if evidence[best_angle] > max(MIN_ORIENTATION_EVIDENCE, MIN_ORIENTATION_GAIN * evidence[0]):
        detections += detect_heads(sides, best_angle)  # the whole picture is rotated
    factors = np.divide(image.size, base_size)
    heads: Heads = remove_weak_duplicates(np.concatenate(detections)) * [*factors, factors.max(), 1]
    return heads
