"""The optimiser, the schedule and the moving average of the weights."""

import copy
import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from timm.optim import muon
from torch import nn

from crowdtally.networks.loading import get_stored_state
from crowdtally.networks.network import CrowdNetwork
from crowdtally.training.config import TrainConfig
from crowdtally.training.objective import Student

MIN_MUON_CHANNELS = 8  # the stem, depthwise convolutions and readouts have fewer, and take AdamW steps


class Muon(muon.Muon):
    """timm's Muon, in float32 on a CPU: without bfloat16 instructions, its orthogonalisation is many times slower."""

    def step(self, closure: Any = None) -> Any:
        dtype = torch.float32 if self.param_groups[0]["params"][0].is_cpu else torch.bfloat16
        # The optimiser has no argument for the dtype.
        with patch.object(muon, "zeropower_via_newtonschulz", partial(muon.zeropower_via_newtonschulz, dtype=dtype)):
            return super().step(closure)  # type: ignore[no-untyped-call]


OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.Adam, fused=True),
    "adamw": partial(torch.optim.AdamW, fused=True),
    "muon": partial(Muon, ns_coefficients="original", betas=(0.9, 0.999), eps=1e-8),
}


def get_rate_factor(name: str, network: CrowdNetwork, config: TrainConfig) -> float:
    """Return the factor on the learning rate of the Student parameter `name`."""
    if name.startswith("network.backbone."):
        return config.backbone_rate_factor
    if network.vit is None or not name.startswith("network.vit."):
        return 1.0
    depth, block = len(network.vit.model.blocks), re.search(r"\.blocks\.(\d+)\.", name)
    layer_index = int(block[1]) + 1 if block else depth if ".norm." in name else 0
    return config.vit_rate_factor * config.vit_layer_decay ** (depth - layer_index)


def build_optimizer(student: Student, config: TrainConfig) -> torch.optim.Optimizer:
    groups: defaultdict[tuple[float, float, bool], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in student.named_parameters():
        if parameter.requires_grad:
            is_decayed = config.optimizer == "adam" or parameter.ndim > 1
            rate_factor = get_rate_factor(name, student.network, config)
            uses_muon = (
                config.optimizer == "muon" and parameter.ndim > 1 and min(parameter.shape[:2]) >= MIN_MUON_CHANNELS
            )
            groups[rate_factor, config.weight_decay * is_decayed, uses_muon].append(parameter)
    parameter_groups = [
        {"params": parameters, "rate_factor": rate_factor, "weight_decay": weight_decay}
        | {"use_muon": uses_muon, "nesterov": uses_muon}  # in an AdamW group, `nesterov` would select NAdamW
        for (rate_factor, weight_decay, uses_muon), parameters in groups.items()
    ]
    return OPTIMIZERS[config.optimizer](parameter_groups)


def compute_learning_rate(progress: float, config: TrainConfig) -> float:
    warmup = min(1.0, max(0.02, progress / config.warmup_fraction)) if config.warmup_fraction else 1.0
    decay = (1 + math.cos(math.pi * progress)) / 2 if config.schedule == "cosine" else 1.0
    return config.learning_rate * warmup * decay


@dataclass
class Schedule:
    """The position of a run between 0 and 1, by steps or by time, whichever is further."""

    step_limit: int | None
    time_budget_seconds: float | None
    min_step_count: int = 1  # taken even past the time budget
    step: int = 0
    elapsed_seconds: float = 0.0
    progress: float = 0.0
    time_progress: float = 0.0

    def record_step(self, elapsed_seconds: float, *, is_startup: bool) -> None:
        """Start-up time (loading, compilation) counts against the budget, but does not increase `progress`."""
        self.step += 1
        if self.time_budget_seconds and elapsed_seconds >= self.time_budget_seconds:
            self.time_progress = 1.0
        elif self.time_budget_seconds and not is_startup:
            remaining_seconds = self.time_budget_seconds - self.elapsed_seconds
            self.time_progress += (
                (1 - self.time_progress) * (elapsed_seconds - self.elapsed_seconds) / remaining_seconds
            )
        self.elapsed_seconds = elapsed_seconds
        step_progress = self.step / self.step_limit if self.step_limit else 0.0
        self.progress = max(step_progress, min(self.time_progress, self.step / self.min_step_count))


class WeightAverage:
    """An exponential moving average of a network's weights and batch norm statistics."""

    def __init__(self, network: CrowdNetwork, fraction: float) -> None:
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self.fraction = fraction
        self.averages = list(get_stored_state(self.network).values())
        self.sources = list(get_stored_state(network).values())

    def update(self, step: int) -> None:
        """Average over about the last `fraction` of the `step` steps so far."""
        torch._foreach_lerp_(self.averages, self.sources, 1 / (1 + self.fraction * step))
