"""Training targets from head points. A density target sums to its number of points, also at the borders."""

from typing import NamedTuple

import torch
from torch import Tensor

from crowdtally.models.card import OutputLayout

GAUSSIAN_RADIUS, GAUSSIAN_SIGMA = 7, 4.0  # pixels: MDKNet's 15 x 15 kernel
HEATMAP_SIGMA_PER_SPACING, HEATMAP_SIGMA_RANGE, HEATMAP_RADIUS = 0.22, (2.2, 8.0), 18  # pixels

Taps = tuple[Tensor, Tensor]  # cell indices and weights along the x and y axes: each (N, 2, tap count)


class Targets(NamedTuple):
    """Maps of shape (B, 1, h, w)."""

    density: Tensor
    heatmap: Tensor | None  # 0 to 1
    head_size: Tensor | None  # log pixels
    head_size_weight: Tensor | None  # the density of the heads whose size is known


def compute_bilinear_taps(points: Tensor, stride: int) -> Taps:
    positions = points[:, :, None] / stride - 0.5
    cells = positions.floor() + torch.arange(2, device=points.device)
    return cells.long(), 1 - (positions - cells).abs()


def compute_gaussian_taps(points: Tensor, stride: int, height: int, width: int) -> Taps:
    """Return the taps of the pixel-level kernel, renormalised over the pixels that lie inside the crop."""
    offsets = torch.arange(-GAUSSIAN_RADIUS, GAUSSIAN_RADIUS + 1, device=points.device)
    pixels = points.long()[:, :, None] + offsets
    is_inside = (pixels >= 0) & torch.stack([pixels[:, 0] < width, pixels[:, 1] < height], 1)
    weights = torch.exp(-0.5 * (offsets / GAUSSIAN_SIGMA) ** 2) * is_inside
    return pixels // stride, weights / weights.sum(2, keepdim=True)


def compute_heatmap_taps(points: Tensor, spacings: Tensor, stride: int) -> Taps:
    """Return the taps of peak-normalised Gaussians that are narrower where heads are closer."""
    sigmas = (HEATMAP_SIGMA_PER_SPACING * spacings).clamp(*HEATMAP_SIGMA_RANGE)[:, None, None]
    radius = HEATMAP_RADIUS // stride
    cells = (points / stride).long()[:, :, None] + torch.arange(-radius, radius + 1, device=points.device)
    return cells, torch.exp(-0.5 * (((cells + 0.5) * stride - points[:, :, None]) / sigmas) ** 2)


def scatter_taps(
    taps: Taps, crop_indices: Tensor, shape: tuple[int, int, int], reduction: str, values: Tensor | None = None
) -> Tensor:
    """Reduce each head's separable kernel, times its entry of `values`, into maps of `shape` (B, rows, columns).

    A tap outside the map falls on the nearest border cell.
    """
    (cells, weights), (crop_count, rows, columns) = taps, shape
    row_starts = (crop_indices[:, None] * rows + cells[:, 1].clamp(0, rows - 1)) * columns
    indices = row_starts[:, :, None] + cells[:, 0, None].clamp(0, columns - 1)
    row_weights = weights[:, 1] if values is None else weights[:, 1] * values[:, None]
    kernels = row_weights[:, :, None] * weights[:, 0, None]
    maps = kernels.new_zeros(crop_count * rows * columns)
    return maps.scatter_reduce_(0, indices.flatten(), kernels.flatten(), reduction).view(crop_count, 1, rows, columns)


def build_targets(
    heads: Tensor, crop_indices: Tensor, shape: tuple[int, int, int], layout: OutputLayout, density_target: str
) -> Targets:
    """Return the targets of crops of `shape` (B, H, W) for `heads` (N, 4): x, y, spacing, size."""
    (crop_count, height, width), stride, points = shape, layout.density_stride, heads[:, :2]
    density_shape = (crop_count, height // stride, width // stride)
    if density_target == "gaussian":
        taps = compute_gaussian_taps(points, stride, height, width)
    else:
        taps = compute_bilinear_taps(points, stride)
    heatmap = head_size = head_size_weight = None
    if heatmap_stride := layout.heatmap_stride:
        heatmap_shape = (crop_count, height // heatmap_stride, width // heatmap_stride)
        heatmap_taps = compute_heatmap_taps(points, heads[:, 2], heatmap_stride)
        heatmap = scatter_taps(heatmap_taps, crop_indices, heatmap_shape, "amax")
    if layout.has_head_size:
        is_known = heads[:, 3] > 0
        head_size_weight = scatter_taps(taps, crop_indices, density_shape, "sum", is_known.float())
        size_sums = scatter_taps(taps, crop_indices, density_shape, "sum", heads[:, 3].log().where(is_known, 0))
        head_size = size_sums / head_size_weight.clamp(min=1e-9)
    return Targets(scatter_taps(taps, crop_indices, density_shape, "sum"), heatmap, head_size, head_size_weight)
