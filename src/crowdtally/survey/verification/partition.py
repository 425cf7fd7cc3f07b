"""Divide the counted region of an image into rectangles of about equal mass.

Mass is predicted density plus a share that is uniform over the region, so that a crowd which the model missed still
gets patches. The model only affects the estimate's variance: any partition gives a valid sample.
"""

import math
from collections.abc import Iterator

import numpy as np
import shapely

from crowdtally.arrays import Float32Array, FloatArray
from crowdtally.images.decoding import Box
from crowdtally.inference.grids import CellGrid
from crowdtally.scenes.coverage import compute_coverage

DEFAULT_HEADS_PER_PATCH = 12.0
AREA_SHARE = 0.15  # of the mass
MIN_AREA_MASS = 60.0  # in heads: a model that finds almost nothing is no guide to where the heads are
EMPTY_IMAGE_HEAD_COUNT = 768.0  # the number of patches is chosen as if an image without detections had this many
EMPTY_IMAGE_DECAY = 1.2  # that assumed count falls by this much per predicted head
MIN_MEAN_SHARE = 0.5  # of a collection's mean count, assumed for each image: the model may fail on a few of them
AREA_WEIGHT = 0.15  # of the uniform mass in a patch's auxiliary value, which is thereby never zero


class SummedAreaTable:
    """Integrals over boxes in pixels, of values that are uniform within each cell of a grid."""

    def __init__(self, values: FloatArray, grid: CellGrid) -> None:
        self.edges = grid.compute_edges()
        self.sums = np.pad(values.cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0)))

    def compute_profile(self, box: Box, axis: int) -> FloatArray:
        """Return the integral up to each cell edge along `axis` (0 is x), over the box's extent on the other axis."""
        sums, edges = self.sums.T if axis else self.sums, self.edges[1 - axis]
        positions = np.interp(box[1 - axis :: 2], edges, np.arange(len(edges)))
        indices = np.minimum(positions.astype(int), len(edges) - 2)
        start, end = sums[indices] + (positions - indices)[:, None] * (sums[indices + 1] - sums[indices])
        profile: FloatArray = np.maximum.accumulate(end - start)  # rounding errors must not make it decrease
        return profile

    def integrate_box(self, box: Box) -> float:
        start, end = np.interp(box[::2], self.edges[0], self.compute_profile(box, 0))
        return float(end - start)

    def find_cut(self, box: Box, axis: int, fraction: float) -> int:
        """Return the pixel edge inside `box`, along `axis`, before which lies `fraction` of its integral."""
        profile = self.compute_profile(box, axis)
        start, end = np.interp(box[axis::2], self.edges[axis], profile)
        position = float(np.interp(start + fraction * (end - start), profile, self.edges[axis]))
        return min(max(round(position), box[axis] + 1), box[axis + 2] - 1)


def split_box(box: Box, region: shapely.Geometry, mass: SummedAreaTable, patch_count: int) -> Iterator[Box]:
    """Yield at most `patch_count` disjoint boxes that cover `region` within `box`, each shrunk to its part."""
    rectangle = shapely.box(*box)
    if not region.covers(rectangle):
        parts = shapely.get_parts(region & rectangle)
        region = shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))
        if region.is_empty:
            return
        left, top, right, bottom = region.bounds
        box = (math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom))
    left, top, right, bottom = box
    if patch_count == 1 or max(right - left, bottom - top) == 1:
        yield box
        return
    axis, first_count = int(bottom - top >= right - left), patch_count // 2
    cut = mass.find_cut(box, axis, first_count / patch_count)
    yield from split_box((left, top, right, cut) if axis else (left, top, cut, bottom), region, mass, first_count)
    second_box = (left, cut, right, bottom) if axis else (cut, top, right, bottom)
    yield from split_box(second_box, region, mass, patch_count - first_count)


def partition_region(
    density_map: Float32Array,
    grid: CellGrid,
    region: shapely.Geometry,
    heads_per_patch: float,
    frame_count: float = 1.0,
    mean_count: float = 0.0,
) -> FloatArray:
    """Return a row per patch, from top to bottom: left, top, right, bottom, model count and auxiliary value.

    All regions of the check add up to `frame_count` whole frames, in each of which the model finds `mean_count` on
    average. They share the allowances for a failed model by area. Those grow slowly with `frame_count`, since most
    images of a large collection may be empty.
    """
    x_edges, y_edges = grid.compute_edges()
    coverage = compute_coverage(region, x_edges, y_edges)
    density, areas = density_map * coverage, np.outer(np.diff(y_edges), np.diff(x_edges)) * coverage
    if not areas.any():
        return np.empty((0, 6))
    count = float(density.sum())
    frame_share = areas.sum() / math.prod(grid.frame_size)
    min_count, allowance_share = MIN_MEAN_SHARE * mean_count * frame_share, frame_share / frame_count
    area_mass = max(count * AREA_SHARE / (1 - AREA_SHARE), MIN_AREA_MASS * allowance_share, min_count - count)
    empty_count = EMPTY_IMAGE_HEAD_COUNT * allowance_share * math.sqrt(max(frame_count, 1))
    assumed_count = max(count, min_count, empty_count - EMPTY_IMAGE_DECAY * count)
    mass = SummedAreaTable(density + areas * (area_mass / areas.sum()), grid)
    boxes = list(split_box((0, 0, *grid.frame_size), region, mass, max(1, round(assumed_count / heads_per_patch))))
    boxes.sort(key=lambda box: box[1] + box[3])  # a model's error varies with perspective, and so with the row
    density_table = SummedAreaTable(density, grid)
    model_counts = np.array([density_table.integrate_box(box) for box in boxes])
    area_masses = np.array([mass.integrate_box(box) for box in boxes]) - model_counts
    return np.column_stack([boxes, model_counts, model_counts + AREA_WEIGHT * area_masses.clip(min=1e-6)])
