"""Corrects the network's maps of one tile: density factor, transparency mask, peak counting, then density gate."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from crowdtally.arrays import Float32Array
from crowdtally.inference.gate import apply_density_gate
from crowdtally.inference.peak_counting import blend_peak_counts
from crowdtally.inference.peaks import Peaks, find_heatmap_peaks
from crowdtally.models.card import ModelCard
from crowdtally.runtimes.protocol import NetworkMaps

MAX_LOG_HEAD_SIZE = 10.0


class CorrectedMaps(NamedTuple):
    density: Float32Array
    head_sizes: Float32Array | None  # in pixels of the network's input
    peaks: Peaks | None  # None: the network has no heatmap


def compute_visibility(mask: Image.Image, stride: int) -> Float32Array:
    """Return the visible share of each cell."""
    return np.asarray(mask.reduce(stride), np.float32) / np.float32(255)


def correct_maps(maps: NetworkMaps, mask: Image.Image | None, card: ModelCard) -> CorrectedMaps:
    """Apply the corrections in `card.input` to `maps`. Where `mask` is 0, there is no density and no peak."""
    policy, stride = card.input, card.layout.density_stride
    density, head_sizes, peaks = maps["density"] * np.float32(policy.density_factor), None, None
    if mask is not None:
        density *= compute_visibility(mask, stride)
    if "head_size" in maps:
        head_sizes = np.exp(maps["head_size"].clip(-MAX_LOG_HEAD_SIZE, MAX_LOG_HEAD_SIZE))
    if (heatmap_stride := card.layout.heatmap_stride) is not None:
        logits = maps["heatmap"]
        if mask is not None:
            logits = np.where(compute_visibility(mask, heatmap_stride) > 0.5, logits, np.float32(-np.inf))
        peaks = find_heatmap_peaks(logits, heatmap_stride)
        if policy.peak_counting is not None and head_sizes is not None:
            density = blend_peak_counts(density, head_sizes, peaks, stride, policy.peak_counting)
        if policy.density_gate is not None:
            density = apply_density_gate(density, maps["heatmap"], stride, heatmap_stride, policy.density_gate)
    return CorrectedMaps(density, head_sizes, peaks)
