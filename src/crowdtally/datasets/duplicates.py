"""Finds an image that is in two splits, whether copied, resized or compressed again."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.spatial import KDTree

FINGERPRINT_SIDE = 48
BLOCK_COUNT = 4  # per side, in the coarse fingerprint that the search tree holds
MAX_DIFFERENCE = 10  # grey levels, in any cell
MAX_MEAN_DIFFERENCE = 1.5
CANDIDATE_COUNT = 8


class Fingerprint(NamedTuple):
    image_path: Path
    head_count: int
    pixels: NDArray[np.uint8]


def compute_fingerprint(image: Image.Image) -> NDArray[np.uint8]:
    return np.asarray(image.convert("L").resize((FINGERPRINT_SIDE, FINGERPRINT_SIDE), Image.Resampling.BILINEAR))


def pool_fingerprints(fingerprints: list[Fingerprint]) -> NDArray[np.float64]:
    block_side = FINGERPRINT_SIDE // BLOCK_COUNT
    blocks = np.array([item.pixels for item in fingerprints]).reshape(
        -1, BLOCK_COUNT, block_side, BLOCK_COUNT, block_side
    )
    return np.reshape(blocks.mean(axis=(2, 4)), (len(fingerprints), -1))


def find_shared_images(
    fingerprints_by_split: dict[str, list[Fingerprint]],
) -> Iterator[tuple[Fingerprint, str, Fingerprint, str]]:
    """Yield (image, its split, the same image, that one's split)."""
    split_names = [name for name, fingerprints in fingerprints_by_split.items() if fingerprints]
    for first_name, second_name in combinations(split_names, 2):
        originals, others = fingerprints_by_split[first_name], fingerprints_by_split[second_name]
        _, neighbor_indices = KDTree(pool_fingerprints(originals)).query(
            pool_fingerprints(others), CANDIDATE_COUNT, p=np.inf, distance_upper_bound=MAX_DIFFERENCE
        )
        for other, indices in zip(others, neighbor_indices, strict=True):
            for index in indices[indices < len(originals)]:
                difference = np.abs(other.pixels.astype(np.int16) - originals[index].pixels)
                if difference.max() <= MAX_DIFFERENCE and difference.mean() <= MAX_MEAN_DIFFERENCE:
                    yield other, second_name, originals[index], first_name
                    break
