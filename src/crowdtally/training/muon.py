"""Muon (Jordan et al., 2024) for convolutions and linear layers, with AdamW for all other parameters.

torch.optim.Muon accepts only two-dimensional parameters, and none that AdamW should update.
"""

import math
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


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with each singular value moved near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(NEWTON_SCHULZ_STEP_COUNT):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(torch.optim.AdamW):
    """A parameter group with `uses_muon` takes orthogonalised Nesterov steps. They consume its gradients."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"] if group["uses_muon"] else ():
                if parameter.grad is not None:
                    self.update_matrix(parameter, parameter.grad, group["lr"], group["weight_decay"])
                    parameter.grad = None  # AdamW skips it
        return super().step(closure)

    def update_matrix(self, parameter: Tensor, gradient: Tensor, learning_rate: float, weight_decay: float) -> None:
        state = self.state[parameter]
        if not state:
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))  # AdamW's loader needs `step`
        direction = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM).flatten(1)
        rate = learning_rate * UPDATE_RMS * math.sqrt(max(direction.shape))
        parameter.mul_(1 - learning_rate * weight_decay)
        parameter.sub_(orthogonalize_matrix(direction).reshape(parameter.shape), alpha=rate)
