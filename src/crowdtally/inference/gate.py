"""Removes density for which the heatmap shows no head, nearby or in the whole tile.

A network spreads a little density over textures such as foliage, and a large photo has many of them.
"""

import numpy as np

from crowdtally.arrays import Float32Array
from crowdtally.models.card import DensityGate

BLOCK_SIZE = 32  # in pixels; a block's gate depends on the 3 x 3 blocks around it


def compute_block_maxima(values: Float32Array, side: int) -> Float32Array:
    """Return the maximum of each block of `side` x `side` cells. The last row and column may be partial."""
    rows = np.stack([values[start : start + side].max(0) for start in range(0, len(values), side)])
    return np.maximum.reduceat(rows, np.arange(0, rows.shape[1], side), axis=1)


def compute_gate_factors(logits: Float32Array, gate: DensityGate) -> Float32Array:
    scores = (1 + np.tanh(logits / 2)) / 2  # the sigmoid, without overflow
    return np.asarray(np.interp(scores, (gate.closed_score, gate.open_score), (0, 1)), np.float32)


def apply_density_gate(
    density: Float32Array, logits: Float32Array, density_stride: int, heatmap_stride: int, gate: DensityGate
) -> Float32Array:
    """Return `density` times a factor that rises from 0 to 1 with the highest of the heatmap's `logits` in scope."""
    if gate.scope == "tile":
        return density * compute_gate_factors(logits.max(keepdims=True), gate)
    maxima = np.pad(compute_block_maxima(logits, BLOCK_SIZE // heatmap_stride), 1, mode="edge")
    maxima = np.maximum.reduce([maxima[:-2], maxima[1:-1], maxima[2:]])
    maxima = np.maximum.reduce([maxima[:, :-2], maxima[:, 1:-1], maxima[:, 2:]])
    side = BLOCK_SIZE // density_stride
    factors = compute_gate_factors(maxima, gate).repeat(side, 0).repeat(side, 1)
    return density * factors[: density.shape[0], : density.shape[1]]
