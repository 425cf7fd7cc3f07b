"""Reduce a frame to the maps on which it is compared with the same camera's earlier frames."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import fft, ndimage

from crowdtally.inference.result import CountResult

type FloatMap = NDArray[np.floating]
type Mask = NDArray[np.bool_]

BLOCK_COUNT = 108  # 12 x 9 for a 4:3 frame
BLOCK_SIDE = 16  # map pixels
FINE_FACTOR = 3  # edge sharpness is measured at this multiple of the maps' resolution
BODY_BOX = (-1.5, -1.0, 1.5, 6.0)  # left, top, right and bottom, in head sizes from the head's centre
DEFAULT_HEAD_SIZE = 16  # network input pixels, for a model that predicts no sizes


@dataclass(frozen=True, eq=False)
class Appearance:
    """The maps are (height, width) unless noted, with sides that are multiples of BLOCK_SIDE."""

    colors: NDArray[np.uint8]  # (3, height, width), YCbCr
    gradient: FloatMap  # magnitude, in grey levels over two pixels
    fine_gradients: NDArray[np.uint8]  # (2, height, width): the largest vertical and horizontal step at FINE_FACTOR
    orientation: NDArray[np.complex64]  # the gradient at twice its angle, which no tone curve or inversion changes
    spectrum: NDArray[np.complex64]  # of `orientation`, with people attenuated
    occupancy: Mask  # pixels that a person may cover
    head_counts: FloatMap  # by block
    resolution: float  # the frame's width over the width at FINE_FACTOR, at most 1


def average_blocks(values: NDArray[np.number | np.bool_]) -> FloatMap:
    """Pool the last two axes."""
    *leading, height, width = values.shape
    rows = values.reshape(*leading, height // BLOCK_SIDE, BLOCK_SIDE, width).sum(axis=-2, dtype=np.float32)
    sums: FloatMap = rows.reshape(*rows.shape[:-1], -1, BLOCK_SIDE).sum(axis=-1)
    return sums / BLOCK_SIDE**2


def pool_maximum[Scalar: np.generic](values: NDArray[Scalar], side: int = BLOCK_SIDE) -> NDArray[Scalar]:
    """Pool the last two axes."""
    rows = np.maximum.reduce([values[..., index::side, :] for index in range(side)])
    maxima: NDArray[Scalar] = np.maximum.reduce([rows[..., index::side] for index in range(side)])
    return maxima


def draw_occupancy(result: CountResult, size: tuple[int, int]) -> Mask:
    head_sizes = np.full(len(result.points), DEFAULT_HEAD_SIZE / result.scale)
    if result.head_size_map is not None:
        head_sizes = result.head_size_map[result.locate_cells(result.points)]
    boxes = np.tile(result.points, 2) + np.outer(head_sizes, BODY_BOX)
    boxes *= np.tile(np.divide(size, (result.width, result.height)), 2)
    left, top, right, bottom = np.clip(boxes.round(), 0, size * 2).astype(int).T
    corners = np.zeros((size[1] + 1, size[0] + 1), np.int32)
    for rows, columns, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
        np.add.at(corners, (rows, columns), sign)
    return corners.cumsum(axis=0).cumsum(axis=1)[:-1, :-1] > 0


def compute_appearance(image: Image.Image, result: CountResult, grid_shape: tuple[int, int]) -> Appearance:
    """`grid_shape` is the number of block rows and columns."""
    size = grid_shape[1] * BLOCK_SIDE, grid_shape[0] * BLOCK_SIDE
    fine_size = size[0] * FINE_FACTOR, size[1] * FINE_FACTOR
    reduced = image.reduce(max(1, image.width // fine_size[0]))
    fine_image = reduced.convert("L").resize(fine_size, Image.Resampling.BILINEAR)
    fine = np.asarray(fine_image, np.int16)
    steps = np.zeros((2, *fine.shape), np.uint8)
    steps[0, 1:], steps[1, :, 1:] = np.abs(np.diff(fine, axis=0)), np.abs(np.diff(fine, axis=1))
    colors = reduced.reduce(max(1, reduced.width // size[0])).resize(size, Image.Resampling.BOX).convert("YCbCr")
    smooth = ndimage.gaussian_filter(np.asarray(fine_image.reduce(FINE_FACTOR), np.float32), 0.8, radius=2)
    vertical, horizontal = np.gradient(smooth, 0.5)
    energy = vertical**2 + horizontal**2
    gradient = np.sqrt(energy)
    # The denominator gives every clear edge the same weight, and noise on a flat surface little.
    orientation = (horizontal + 1j * vertical) ** 2 / (energy + (0.5 * gradient.mean()) ** 2 + 1)
    occupancy = draw_occupancy(result, size)
    bounds = [(0, result.height), (0, result.width)]
    return Appearance(
        colors=np.ascontiguousarray(np.moveaxis(np.asarray(colors), -1, 0)),
        gradient=gradient,
        fine_gradients=pool_maximum(steps, FINE_FACTOR),
        orientation=orientation,
        spectrum=fft.fft2(np.where(occupancy, 0.3 * orientation, orientation)),
        occupancy=occupancy,
        head_counts=np.histogramdd(result.points[:, ::-1], grid_shape, bounds)[0].astype(np.float32),
        resolution=min(1, image.width / fine_size[0]),
    )


def select_grid_shape(size: tuple[int, int]) -> tuple[int, int]:
    """Return the number of rows and columns of about BLOCK_COUNT square blocks."""
    row_count = int(np.clip(round((BLOCK_COUNT * size[1] / size[0]) ** 0.5), 3, BLOCK_COUNT // 3))
    return row_count, round(BLOCK_COUNT / row_count)
