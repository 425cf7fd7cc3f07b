"""The interface between the counting pipeline and the libraries that run a network."""

import math
from typing import Protocol

from PIL import Image

from crowdtally.arrays import Float32Array
from crowdtally.images.pixel_modes import PADDING_COLOR
from crowdtally.models.card import OutputLayout

type NetworkMaps = dict[str, Float32Array]  # (rows, columns) by output name


class Runtime(Protocol):
    worker_count: int  # the number of images in flight that keeps the device busy

    def run_network(self, tile: Image.Image, *, is_concurrent: bool) -> NetworkMaps:
        """Pad an RGB `tile` and run the network on it. `is_concurrent` says that other threads do the same."""


def get_output_strides(layout: OutputLayout) -> dict[str, int]:
    strides = {"density": layout.density_stride}
    if layout.heatmap_stride is not None:
        strides["heatmap"] = layout.heatmap_stride
    if layout.has_head_size:
        strides["head_size"] = layout.density_stride
    return strides


def round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def pad_tile(tile: Image.Image, size_multiple: int) -> Image.Image:
    """Pad `tile` on the right and at the bottom to a multiple of `size_multiple`."""
    size = (round_up(tile.width, size_multiple), round_up(tile.height, size_multiple))
    if size == tile.size:
        return tile
    padded = Image.new("RGB", size, PADDING_COLOR)
    padded.paste(tile)
    return padded
