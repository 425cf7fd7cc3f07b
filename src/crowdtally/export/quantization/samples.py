"""The crops, and the positions in them, on which quantisation is calibrated."""

from collections.abc import Sequence

import numpy as np
import onnx

from crowdtally.concurrency import get_core_count
from crowdtally.export.quantization.graph_builder import Array
from crowdtally.images.decoding import ImageReader, ImageSource, resize_region, scale_size
from crowdtally.inference.peaks import sum_neighborhoods
from crowdtally.inference.scale import select_initial_scale
from crowdtally.models.card import ModelCard
from crowdtally.runtimes.onnx_runtime import create_session
from crowdtally.runtimes.protocol import pad_tile

MAX_CROPS_PER_IMAGE = 2
POSITION_COUNT = 40_000
DENSITY_EXPONENT, UNIFORM_WEIGHT = 0.7, 0.3  # a position's probability follows density, above a uniform floor


def sample_crops(images: Sequence[ImageSource], card: ModelCard, max_side: int, pixel_count: int) -> list[Array]:
    """Return uint8 (1, side, side, 3) crops at the scale of counting, spread evenly over `images`."""
    side = max(max_side // card.layout.size_multiple, 1) * card.layout.size_multiple
    crop_count = min(pixel_count // side**2, MAX_CROPS_PER_IMAGE * len(images))
    generator, crops = np.random.default_rng(0), []
    for index in range(crop_count):
        with ImageReader(images[index * len(images) // crop_count]) as reader:
            scale = select_initial_scale(reader.size, card.input)
            width, height = size = scale_size(reader.size, scale)
            left, top = (int(generator.integers(max(length - side, 0) + 1)) for length in size)
            box = (left, top, min(left + side, width), min(top + side, height))
            crops.append(np.asarray(pad_tile(resize_region(reader.decode(scale).pixels, size, box), side))[None])
    return crops


def sample_positions(model: onnx.ModelProto, crops: Array) -> Array:
    """Return the positions at which layers are fitted, mostly near people, since most pixels are background."""
    session = create_session(model.SerializeToString(), get_core_count())
    masses = np.stack([sum_neighborhoods(session.run(["density"], {"image": crop[None]})[0][0, 0]) for crop in crops])
    weights = masses.astype(np.float64).clip(min=1e-12) ** DENSITY_EXPONENT
    weights += UNIFORM_WEIGHT * weights.mean()
    generator = np.random.default_rng(0)
    cell_indices = generator.choice(weights.size, min(POSITION_COUNT, weights.size), p=weights.ravel() / weights.sum())
    positions = np.transpose(np.unravel_index(np.sort(cell_indices), weights.shape))
    return np.asarray((positions + generator.random(positions.shape)) / (1, *weights.shape[1:]))
