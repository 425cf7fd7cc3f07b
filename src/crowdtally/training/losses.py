"""Losses between a network's maps and target maps. Each returns one value per crop, (B,)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from crowdtally.training.config import LossConfig
from crowdtally.training.point_losses import compute_bayesian_loss, compute_dm_count_loss
from crowdtally.training.targets import Targets

BLOCK_WEIGHTS = {32: 0.25, 64: 0.5, 128: 0.75}  # block size in pixels -> weight of the L1 loss on its count
CROP_COUNT_WEIGHT = 0.5
POINT_LOSSES = {"bayesian": compute_bayesian_loss, "dm_count": compute_dm_count_loss}


def sum_per_crop(values: Tensor) -> Tensor:
    return values.sum((1, 2, 3))


def compute_poisson_loss(density: Tensor, target: Tensor, stride: int) -> Tensor:
    """Half the Poisson deviance per cell, plus L1 on the counts of blocks and of the whole crop."""
    error = density - target
    loss = sum_per_crop(error + torch.xlogy(target, target) - target * (density + 1e-8).log())
    for block_size, weight in BLOCK_WEIGHTS.items():
        block_errors = F.avg_pool2d(error, block_size // stride, ceil_mode=True, divisor_override=1)
        loss = loss + weight * sum_per_crop(block_errors.abs())
    return loss + CROP_COUNT_WEIGHT * sum_per_crop(error).abs()


def compute_squared_loss(prediction: Tensor, target: Tensor) -> Tensor:
    return sum_per_crop((prediction - target) ** 2) / 2  # MDKNet eq. 2; HyGnn eq. 11


def compute_map_losses(
    maps: dict[str, Tensor], targets: Targets, points: list[Tensor] | None, config: LossConfig, stride: int
) -> dict[str, Tensor]:
    """Return the weighted loss of each map. Without `points`, a point loss is replaced by the Poisson loss."""
    density = maps["density"]
    if config.density in POINT_LOSSES and points is not None:
        density_loss = POINT_LOSSES[config.density](density, points, stride).expand(len(density))
    elif config.density == "mse":
        density_loss = compute_squared_loss(density, targets.density)
    else:
        density_loss = compute_poisson_loss(density, targets.density, stride)
    losses = {"density": config.density_weight * density_loss}
    if "heatmap" in maps and targets.heatmap is not None:
        losses["heatmap"] = config.heatmap_weight * (
            compute_squared_loss(maps["heatmap"].sigmoid(), targets.heatmap)
            if config.heatmap == "mse"
            else sum_per_crop(F.binary_cross_entropy_with_logits(maps["heatmap"], targets.heatmap, reduction="none"))
        )
    if "head_size" in maps and targets.head_size is not None and targets.head_size_weight is not None:
        errors = (maps["head_size"] - targets.head_size).abs()
        losses["head_size"] = config.head_size_weight * sum_per_crop(targets.head_size_weight * errors)
    return {name: config.scale * loss for name, loss in losses.items()}
