"""Close-ups, tilted photos and other hard cases for blurring, cut from photos with head boxes."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from crowdtally.arrays import FloatArray
from crowdtally.datasets.sample import Sample
from crowdtally.images.decoding import Size, load_image, read_image_size

FRAME_SIZES = ((640, 480), (480, 640), (768, 432))
MIN_SOURCE_HEAD_SIZE = 64  # in pixels; a smaller head has too little detail to be enlarged
MIN_FACE_HEAD_SIZE = 24  # in pixels; smaller heads are not scored in whole photos
MIN_FILLED_SHARE = 0.8  # of the frame; the rest lies outside the photo, and is black
MAX_ATTEMPT_COUNT = 10_000
DARK_GAIN = 0.12
DARK_NOISE = 1.5


class Case(NamedTuple):
    image: Image.Image
    heads: FloatArray  # (N, 3): x, y, size of every labelled head
    is_scored: NDArray[np.bool_]


class Framing(NamedTuple):
    head_shares: tuple[float, float]  # the head size over the frame's shorter side
    angles: tuple[float, float] = (0, 0)  # in degrees, either way
    is_cut: bool = False  # the head's centre is at most a quarter of its size from an edge
    is_dark: bool = False


FRAMINGS = {
    "close-up": Framing((0.25, 0.6)),
    "frame-filling": Framing((0.6, 1.1)),
    "tilted 20-45": Framing((0.08, 0.6), (20, 45)),
    "tilted 45-90": Framing((0.08, 0.6), (45, 90)),
    "cut by the edge": Framing((0.15, 0.6), is_cut=True),
    "dark": Framing((0.08, 0.6), is_dark=True),
}


def get_heads(sample: Sample) -> FloatArray:
    """Return x, y and size per head. The size is 0 where the labels are points."""
    sizes = np.zeros(len(sample.points)) if sample.head_sizes is None else sample.head_sizes
    return np.column_stack([sample.points, sizes])


def load_case(sample: Sample) -> Case:
    heads = get_heads(sample)
    return Case(load_image(sample.image_path), heads, (heads[:, 2] >= MIN_FACE_HEAD_SIZE) | (heads[:, 2] == 0))


def draw_transform(head: FloatArray, head_size: float, size: Size, framing: Framing, random: Generator) -> FloatArray:
    """Return a random 2 x 3 matrix from the frame to the photo, which shows `head` at `head_size`."""
    margins = np.minimum(0.6 * head_size, np.divide(size, 2))
    center = random.uniform(margins, size - margins)
    if framing.is_cut:
        axis, distance = random.integers(2), random.uniform(0, head_size / 4)
        center[axis] = random.choice([distance, size[axis] - distance])
    angle = math.radians(random.uniform(*framing.angles) * random.choice([-1, 1]))
    matrix = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) * head[2] / head_size
    return np.column_stack([matrix, head[:2] - matrix @ center])


def draw_case(samples: Sequence[Sample], framing: Framing, random: Generator) -> Case:
    """Crop, resize and rotate a photo around a random head, which alone is scored."""
    size = FRAME_SIZES[random.integers(len(FRAME_SIZES))]
    head_size = min(size) * math.exp(random.uniform(*np.log(framing.head_shares)))
    grid = np.column_stack([random.uniform(0, size, (100, 2)), np.ones(100)])
    for _ in range(MAX_ATTEMPT_COUNT):
        sample = samples[random.integers(len(samples))]
        heads, source_size = get_heads(sample), read_image_size(sample.image_path)
        is_whole = np.minimum(heads[:, :2], source_size - heads[:, :2]).min(axis=1) > 0.7 * heads[:, 2]
        if not len(indices := np.flatnonzero(is_whole & (heads[:, 2] >= min(head_size, MIN_SOURCE_HEAD_SIZE)))):
            continue
        index = random.choice(indices)
        transform = draw_transform(heads[index], head_size, size, framing, random)
        source_points = grid @ transform.T
        if ((source_points >= 0) & (source_points < source_size)).all(axis=1).mean() >= MIN_FILLED_SHARE:
            break
    else:
        raise SystemExit(f"too few photos have a head box of {MIN_SOURCE_HEAD_SIZE} pixels")
    image = load_image(sample.image_path)
    image = image.transform(size, Image.Transform.AFFINE, transform.ravel().tolist(), Image.Resampling.BILINEAR)
    if framing.is_dark:
        pixels = random.normal(np.asarray(image) * DARK_GAIN, DARK_NOISE)
        image = Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))
    centers = (heads[:, :2] - transform[:, 2]) @ np.linalg.inv(transform[:, :2]).T
    sizes = heads[:, 2] * head_size / heads[index, 2]
    return Case(image, np.column_stack([centers, sizes]), np.arange(len(heads)) == index)


def generate_cases(samples: Sequence[Sample], framing_name: str, case_count: int) -> Iterator[Case]:
    random = np.random.default_rng(list(FRAMINGS).index(framing_name))
    return (draw_case(samples, FRAMINGS[framing_name], random) for _ in range(case_count))
