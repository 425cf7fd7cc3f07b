"""Losses between a network's maps and target maps. Each returns one value per crop, (B,)."""

import pkgutil
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from crowdtally.errors import UsageError
from crowdtally.training.config import DENSITY_LOSS_NAMES, LossConfig
from crowdtally.training.data.targets import Targets
from crowdtally.training.losses.points import compute_bayesian_loss, compute_dm_count_loss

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


def import_custom_loss(name: str) -> Callable[[Tensor, Tensor, list[Tensor], int], Tensor] | None:
    """Return the function whose import path is `name`, or None for a built-in loss. Never pass a model card's value."""
    if name in DENSITY_LOSS_NAMES:
        return None
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(
            f"loss.density: cannot import {name} from the installed packages or PYTHONPATH: {error}"
        ) from error
    if not callable(function):
        raise UsageError(f"loss.density: {name} is not callable")
    return function  # type: ignore[no-any-return]


def compute_density_loss(
    density: Tensor, target: Tensor, points: list[Tensor] | None, name: str, stride: int
) -> Tensor:
    """Without `points`, a loss that takes them is replaced by the Poisson loss."""
    if name == "mse":
        return compute_squared_loss(density, target)
    if name == "poisson" or points is None:
        return compute_poisson_loss(density, target, stride)
    if (custom_loss := import_custom_loss(name)) is None:
        return POINT_LOSSES[name](density, points, stride).expand(len(density))
    loss = custom_loss(density, target, points, stride)
    if not isinstance(loss, Tensor) or loss.shape not in ((), (len(density),)):
        raise UsageError(f"loss.density: {name} must return a tensor of shape () or ({len(density)},)")
    return loss.expand(len(density))


def compute_map_losses(
    maps: dict[str, Tensor], targets: Targets, points: list[Tensor] | None, config: LossConfig, stride: int
) -> dict[str, Tensor]:
    """Return the weighted loss of each map. `points` is None where `targets` are a teacher's maps."""
    density_loss = compute_density_loss(maps["density"], targets.density, points, config.density, stride)
    losses = {"density": config.density_weight * density_loss}
    if "heatmap" in maps and targets.heatmap is not None:
        cell_ratio = maps["heatmap"].numel() / maps["density"].numel() if config.normalize_heatmap else 1
        losses["heatmap"] = (config.heatmap_weight / cell_ratio) * (
            compute_squared_loss(maps["heatmap"].sigmoid(), targets.heatmap)
            if config.heatmap == "mse"
            else sum_per_crop(F.binary_cross_entropy_with_logits(maps["heatmap"], targets.heatmap, reduction="none"))
        )
    if "head_size" in maps and targets.head_size is not None and targets.head_size_weight is not None:
        errors = (maps["head_size"] - targets.head_size).abs()
        losses["head_size"] = config.head_size_weight * sum_per_crop(targets.head_size_weight * errors)
    return {name: config.scale * loss for name, loss in losses.items()}
