"""Runs the network over an image of any size: each tile reads context and writes only its own region."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crowdtally.arrays import Float32Array
from crowdtally.errors import ModelError
from crowdtally.images.decoding import Box, ImageReader, Size, resize_region, scale_size
from crowdtally.inference.corrections import compute_visibility, correct_maps
from crowdtally.inference.grids import CellGrid
from crowdtally.inference.peaks import Peaks, get_cell_indices
from crowdtally.models.card import ModelCard
from crowdtally.runtimes.protocol import NetworkMaps, get_output_strides, pad_tile, round_up


class Span(NamedTuple):
    """A tile's extent along one axis, in input pixels. It reads start:stop and writes core_start:core_stop."""

    start: int
    stop: int
    core_start: int
    core_stop: int

    def get_core_cells(self, stride: int, origin: int = 0) -> slice:
        """Return the cells that touch the core, in a map that begins at the pixel `origin`."""
        return slice((self.core_start - origin) // stride, math.ceil((self.core_stop - origin) / stride))


@dataclass(frozen=True, eq=False)
class Prediction:
    """The network's output for an image or a tile. Lengths are in pixels of the resized image."""

    scale: float
    size: Size
    density: Float32Array
    head_sizes: Float32Array | None
    peaks: Peaks | None  # None: the network has no heatmap


def plan_spans(length: int, card: ModelCard) -> list[Span]:
    """Cover `length` pixels with the fewest equal tiles of at most `tile_size`, context included."""
    multiple, stride, tile_size = card.layout.size_multiple, card.layout.density_stride, card.input.tile_size
    if tile_size is None or length <= tile_size:
        return [Span(0, length, 0, length)]
    overlap = round_up(2 * round_up(card.input.tile_context, stride), multiple)
    max_step = max((tile_size - overlap) // multiple, 1) * multiple
    stepped_length = max(length - overlap, 1)
    step = round_up(stepped_length / math.ceil(stepped_length / max_step), multiple)
    starts = range(0, stepped_length, step)
    seams = [0, *(start + round_up(overlap / 2, stride) for start in starts[1:]), length]
    return [
        Span(start, min(start + step + overlap, length), seams[index], seams[index + 1])
        for index, start in enumerate(starts)
    ]


def select_core_peaks(peaks: Peaks, core: tuple[slice, slice], stride: int) -> Peaks:
    """Return the peaks in the rows and columns `core` of a map of `stride`."""
    rows, columns = get_cell_indices(peaks, stride)
    is_inside: NDArray[np.bool_] = (rows >= core[0].start) & (rows < core[0].stop)
    is_inside &= (columns >= core[1].start) & (columns < core[1].stop)
    return peaks[is_inside]


@dataclass(frozen=True)
class TilePredictor:
    """Runs a network on one image, at any scale."""

    reader: ImageReader
    card: ModelCard
    run_network: Callable[[Image.Image], NetworkMaps]

    def predict_maps(self, tile: Image.Image) -> NetworkMaps:
        """Return the network's validated maps, without the cells of padding."""
        outputs = self.run_network(tile)
        if self.card.input.mirror:  # padding first keeps the cells of both passes aligned
            padded = pad_tile(tile, self.card.layout.size_multiple)
            mirrored = self.run_network(padded.transpose(Image.Transpose.FLIP_LEFT_RIGHT))
            outputs = {name: (values + mirrored[name][:, ::-1]) / 2 for name, values in outputs.items()}
        maps = {}
        for name, stride in get_output_strides(self.card.layout).items():
            shape = tuple(round_up(side, self.card.layout.size_multiple) // stride for side in tile.size[::-1])
            if outputs[name].shape != shape:
                raise self.create_error(f"{name} has shape {outputs[name].shape}, expected {shape}")
            if not np.isfinite(outputs[name]).all():
                raise self.create_error(f"{name} holds NaN or infinity")
            maps[name] = outputs[name][: math.ceil(tile.height / stride), : math.ceil(tile.width / stride)]
        if maps["density"].min() < 0:
            raise self.create_error("density is negative")
        return maps

    def predict_tile(self, scale: float, box: Box) -> Prediction:
        """Return the corrected maps of `box`, which is in pixels of the image resized by `scale`."""
        decoded, size = self.reader.decode(scale), scale_size(self.reader.size, scale)
        tile, mask = resize_region(decoded.pixels, size, box), decoded.mask and resize_region(decoded.mask, size, box)
        return Prediction(scale, tile.size, *correct_maps(self.predict_maps(tile), mask, self.card))

    def create_error(self, cause: str) -> ModelError:
        return ModelError(f"{self.reader.name}: invalid output of the model {self.card.name!r}: {cause}")

    def create_empty_prediction(self, scale: float) -> Prediction:
        size, stride = scale_size(self.reader.size, scale), self.card.layout.density_stride
        density = np.zeros((math.ceil(size[1] / stride), math.ceil(size[0] / stride)), np.float32)
        return Prediction(scale, size, density, np.ones_like(density) if self.card.layout.has_head_size else None, None)

    def compute_opacity_map(self, prediction: Prediction) -> Float32Array | None:
        """Return the opaque share of each density cell, or None if the decoded image has no transparent pixels."""
        if (mask := self.reader.decoded and self.reader.decoded.mask) is None:
            return None
        resized_mask = resize_region(mask, prediction.size, (0, 0, *prediction.size))
        return compute_visibility(resized_mask, self.card.layout.density_stride)

    def get_density_grid(self, prediction: Prediction) -> CellGrid:
        """Return the density map's cells, in pixels of the original image."""
        width, height = (self.card.layout.density_stride * np.divide(self.reader.size, prediction.size)).tolist()
        return CellGrid(self.reader.size, prediction.density.shape, (width, height))

    def predict_image(self, scale: float) -> Prediction:
        prediction, stride = self.create_empty_prediction(scale), self.card.layout.density_stride
        (width, height), tile_peaks = prediction.size, []
        for rows, columns in product(plan_spans(height, self.card), plan_spans(width, self.card)):
            tile = self.predict_tile(scale, (columns.start, rows.start, columns.stop, rows.stop))
            target = rows.get_core_cells(stride), columns.get_core_cells(stride)
            source = rows.get_core_cells(stride, rows.start), columns.get_core_cells(stride, columns.start)
            prediction.density[target] = tile.density[source]
            if prediction.head_sizes is not None and tile.head_sizes is not None:
                prediction.head_sizes[target] = tile.head_sizes[source]
            if tile.peaks is not None:
                origin = np.array([columns.start, rows.start, 0], np.float32)
                tile_peaks.append(origin + select_core_peaks(tile.peaks, source, stride))
        return replace(prediction, peaks=np.concatenate(tile_peaks) if tile_peaks else None)
