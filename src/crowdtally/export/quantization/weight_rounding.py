"""Rounds a layer's weights to integers so that its output on sample inputs changes least.

Shapes: `inputs` (groups, samples, K), `weights` (groups, K, output channels).
"""

import numpy as np
from numpy.typing import NDArray

from crowdtally.arrays import Float32Array

# Without VNNI, x86 adds pairs of uint8 x int8 products in 16 bits. 2 * 255 * 64 fits, so nothing saturates.
MAX_WEIGHT = 64
DAMPING = 0.01  # of the mean input variance
BLOCK_SIZE = 64

type Matrix = NDArray[np.float64]


def compute_hessian(inputs: Float32Array) -> Matrix:
    """Return the damped second moments of `inputs`: (groups, K, K)."""
    hessian = (inputs.mT @ inputs).astype(np.float64)
    damping = DAMPING * np.diagonal(hessian, axis1=1, axis2=2).mean(1) + inputs.shape[1] / 12  # rounding noise
    return np.asarray(hessian + damping[:, None, None] * np.eye(inputs.shape[2]))


def round_weights(weights: Float32Array | Matrix, hessian: Matrix) -> tuple[NDArray[np.int8], Float32Array]:
    """Return integer weights and their scales (groups, 1, output channels).

    GPTQ (Frantar et al., 2023): the rows that are not yet rounded absorb each row's rounding error.
    """
    scales = (np.abs(weights).max(1, keepdims=True) / MAX_WEIGHT).clip(min=1e-12)
    order = np.argsort(-np.diagonal(hessian, axis1=1, axis2=2).mean(0))
    factor = np.linalg.cholesky(np.linalg.inv(hessian[:, order][:, :, order]))
    remaining = (weights / scales)[:, order].astype(np.float64)
    rounded, errors = np.empty(remaining.shape, np.int8), np.empty_like(remaining)
    for start in range(0, len(order), BLOCK_SIZE):
        block = slice(start, min(start + BLOCK_SIZE, len(order)))
        remaining[:, block] -= factor[:, block, :start] @ errors[:, :start]
        for index in range(block.start, block.stop):
            row = remaining[:, index] - (factor[:, index, None, start:index] @ errors[:, start:index])[:, 0]
            rounded[:, order[index]] = integers = row.round().clip(-MAX_WEIGHT, MAX_WEIGHT)
            errors[:, index] = (row - integers) / factor[:, index, index, None]
    return rounded, scales.astype(np.float32)


def fit_integer_layer(
    inputs: Float32Array, targets: Float32Array, weights: Float32Array
) -> tuple[NDArray[np.int8], Float32Array, Float32Array]:
    """Return integer weights, their scales and float biases with which quantised `inputs` give `targets`.

    `targets` come from the float network, so a ridge regression around `weights` also undoes part of the error
    of the earlier layers.
    """
    input_means, target_means = (
        values.mean(1, np.float64, keepdims=True).astype(np.float32) for values in (inputs, targets)
    )
    inputs = inputs - input_means
    hessian = compute_hessian(inputs)
    correction = np.linalg.solve(hessian, inputs.mT @ (targets - target_means - inputs @ weights))
    integers, scales = round_weights(weights + correction, hessian)
    return integers, scales, target_means - input_means @ (integers * scales)
