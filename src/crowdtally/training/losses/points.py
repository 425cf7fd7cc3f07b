"""Losses that compare a density map with the labelled points, without a Gaussian target (MDKNet, table VIII).

Both take `density` (B, 1, h, w) in people per cell, each crop's `points` (N, 2) as x, y in pixels, and the map's
`stride`. Neither keeps an N x h x w tensor: the gradient with respect to `density` is computed in closed form.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

BAYESIAN_SIGMA = 8.0  # pixels
BACKGROUND_MARGIN = 0.15  # the background's distance from the nearest point, as a fraction of the crop's shorter side
MAX_CHUNK_ELEMENTS = 2**22
TRANSPORT_WEIGHT = 0.1
VARIATION_WEIGHT = 0.01
SINKHORN_REGULARIZATION = 10.0  # squared pixels
SINKHORN_ITERATION_COUNT = 100
MIN_LOG_KERNEL = -40.0  # a smaller factor is set to zero: its products would be subnormal, which is slow on a CPU
EPSILON = 1e-16


def compute_axis_distances(points: Tensor, density: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Return the squared distances from `points` (..., 2) to the centres of the rows (..., h) and columns (..., w)."""
    rows, columns = ((torch.arange(size, device=density.device) + 0.5) * stride for size in density.shape[-2:])
    points = points.to(density.device, torch.float32)
    return (points[..., 1:] - rows).square(), (points[..., :1] - columns).square()


def iterate_posteriors(points: Tensor, density: Tensor, stride: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield chunks of rows of `density` (h, w), flattened, with P(label | cell): (N + 1, cells), background last."""
    row_distances, column_distances = compute_axis_distances(points, density, stride)
    margin = BACKGROUND_MARGIN * min(density.shape) * stride
    row_count = max(1, MAX_CHUNK_ELEMENTS // column_distances.numel())
    for rows, chunk_distances in zip(density.split(row_count), row_distances.split(row_count, dim=1), strict=True):
        distances = (chunk_distances[:, :, None] + column_distances[:, None]).flatten(1)
        background = (margin - distances.amin(dim=0, keepdim=True).sqrt()).square()
        yield rows.flatten(), (torch.cat([distances, background]) / (-2 * BAYESIAN_SIGMA**2)).softmax(dim=0)


def compute_bayesian_loss(density: Tensor, points: Sequence[Tensor], stride: int) -> Tensor:
    """Return the Bayesian loss with a background label: each point's expected count is 1, the background's is 0."""
    losses = []
    with torch.autocast(density.device.type, enabled=False):
        for crop_density, crop_points in zip(density[:, 0].float(), points, strict=True):
            if len(crop_points) == 0:
                losses.append(crop_density.sum())
                continue
            arguments = (crop_points, crop_density.detach(), stride)
            errors = torch.stack([posterior @ cells for cells, posterior in iterate_posteriors(*arguments)]).sum(dim=0)
            errors[:-1] -= 1
            signs = errors.sign()  # sum |error| = sum sign x error, which is linear in the density
            gradient = torch.cat([signs @ posterior for _, posterior in iterate_posteriors(*arguments)])
            losses.append(gradient @ crop_density.flatten() - signs[:-1].sum())
    return torch.stack(losses).mean()


def solve_transport_potential(shares: Tensor, points: Tensor, point_shares: Tensor, stride: int) -> Tensor:
    """Return Sinkhorn's dual potential (B, h, w) between `shares` (B, h, w) and `point_shares` (B, N).

    The Gibbs kernel of a squared distance is the product of a row factor and a column factor.
    """
    exponents = (distances / -SINKHORN_REGULARIZATION for distances in compute_axis_distances(points, shares, stride))
    row_kernel, column_kernel = (exponent.exp().where(exponent > MIN_LOG_KERNEL, 0) for exponent in exponents)
    point_scaling = point_shares
    for _ in range(SINKHORN_ITERATION_COUNT):
        cell_scaling = shares / ((row_kernel * point_scaling[..., None]).mT @ column_kernel + EPSILON)
        point_scaling = point_shares / (((row_kernel @ cell_scaling) * column_kernel).sum(dim=2) + EPSILON)
    return SINKHORN_REGULARIZATION * (cell_scaling + EPSILON).log()


def compute_dm_count_loss(density: Tensor, points: Sequence[Tensor], stride: int) -> Tensor:
    """Return DM-Count's loss: the count error, optimal transport and total variation.

    The transport term has the gradient of the transport cost and a value of zero.
    """
    with torch.autocast(density.device.type, enabled=False):
        maps = density[:, 0].float()
        height, width = maps.shape[1:]
        padded_points = pad_sequence(list(points), batch_first=True).to(maps)
        true_counts = maps.new_tensor([len(crop_points) for crop_points in points])[:, None]
        is_point = torch.arange(padded_points.shape[1], device=maps.device) < true_counts
        point_shares = is_point / true_counts.clamp(min=1)
        counts = maps.sum(dim=(1, 2), keepdim=True)
        shares = maps / (counts + 1e-6)

        potential = solve_transport_potential(shares.detach(), padded_points, point_shares, stride)
        transport = (potential * (shares - shares.detach())).sum(dim=(1, 2)) * (true_counts[:, 0] > 0)

        columns, rows = (padded_points / stride).long().unbind(dim=2)
        cell_indices = rows.clamp(0, height - 1) * width + columns.clamp(0, width - 1)
        true_shares = maps.new_zeros(len(maps), height * width).scatter_add_(1, cell_indices, point_shares)
        variation = true_counts[:, 0] * (shares.flatten(1) - true_shares).abs().sum(dim=1)

        count_errors = (counts.flatten() - true_counts[:, 0]).abs()
        return (count_errors + TRANSPORT_WEIGHT * transport + VARIATION_WEIGHT * variation).mean()
