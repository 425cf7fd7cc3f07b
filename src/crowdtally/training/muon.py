"""Muon (Jordan et al., 2024) for convolutions and linear layers, with AdamW for all other parameters.

torch.optim.Muon accepts only two-dimensional parameters, and none that AdamW should update.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEP_COUNT = 5
UPDATE_RMS = 0.2  # about that of AdamW, so that both share a learning rate (Liu et al., 2025)
MIN_CHANNELS = 8  # the stem, depthwise convolutions and readouts have fewer


def is_hidden_matrix(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= MIN_CHANNELS


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return `matrices` (N, rows, columns) with each singular value moved near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    result: Tensor = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    result = result.bfloat16() if result.is_cuda else result  # the iteration is stable in bfloat16
    for _ in range(NEWTON_SCHULZ_STEP_COUNT):
        gram = result @ result.mT
        result = torch.baddbmm(result, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), result, beta=linear)
    return result.to(matrices.dtype)


class Muon(torch.optim.AdamW):
    """A parameter group with `uses_muon` takes orthogonalised Nesterov steps. They consume its gradients."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        # Matrices of one shape are updated together, since a GPU step is bound by the number of kernel launches.
        batches: defaultdict[torch.Size, list[tuple[Tensor, dict[str, Any]]]] = defaultdict(list)
        for group in self.param_groups:
            for parameter in group["params"] if group["uses_muon"] else ():
                if parameter.grad is not None:
                    batches[parameter.shape].append((parameter, group))
        for batch in batches.values():
            self.update_matrices(*zip(*batch, strict=True))
        return super().step(closure)

    def update_matrices(self, parameters: tuple[Tensor, ...], groups: tuple[dict[str, Any], ...]) -> None:
        gradients: list[Any] = [parameter.grad for parameter in parameters]
        for parameter in parameters:
            parameter.grad = None  # AdamW skips it
            if not (state := self.state[parameter]):
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))  # AdamW's loader needs `step`
        momenta = [self.state[parameter]["momentum"] for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, MOMENTUM)
        directions = orthogonalize_matrices(torch.stack(gradients).flatten(2))
        gain = UPDATE_RMS * math.sqrt(max(directions.shape[1:]))
        torch._foreach_mul_(parameters, [1 - group["lr"] * group["weight_decay"] for group in groups])
        for parameter, direction, group in zip(parameters, directions, groups, strict=True):
            parameter.sub_(direction.reshape(parameter.shape), alpha=gain * group["lr"])
