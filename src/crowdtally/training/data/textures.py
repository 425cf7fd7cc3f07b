"""Synthetic textures without heads. Pasted into crops, they are hard negatives with high-frequency detail."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from crowdtally.training.data.photometric import create_noise

CELL_SIZE_RANGE = (0.7, 24.0)  # pixels per noise sample; under 1 gives white noise
MAX_OCTAVE_COUNT = 3
GRAVEL_PROBABILITY = 0.7
GRAIN_SIZE_RANGE = (2.5, 12.0)  # pixels
GRAVEL_LAYER_COUNT_RANGE = (3, 8)

type Shape = tuple[int, int]  # height, width


def sample_noise(
    random: np.random.Generator, shape: Shape, cell_size: ArrayLike, device: torch.device, channel_count: int = 3
) -> Tensor:
    """Return Gaussian noise (1, channel_count, rows, columns), with one sample per `cell_size` pixels of `shape`."""
    size = 3 * math.prod(shape)
    noise = create_noise(2 ** (2 * size).bit_length(), device)
    cell_shape = (1, channel_count, *np.ceil(np.divide(shape, np.maximum(cell_size, 1))).astype(int).tolist())
    return noise.narrow(0, int(random.integers(size)), math.prod(cell_shape)).view(cell_shape)


def draw_octaves(random: np.random.Generator, shape: Shape, device: torch.device) -> Tensor:
    """Return (1, 3, H, W): octaves of coloured noise, each soft or with hard edges."""
    texture = torch.zeros(1, 3, *shape, device=device)
    octave_count = int(random.integers(1, MAX_OCTAVE_COUNT + 1))
    for _ in range(octave_count):
        cells = sample_noise(random, shape, math.exp(random.uniform(*np.log(CELL_SIZE_RANGE))), device)
        cells = cells[:, :1].lerp(cells, random.random() ** 3)  # mostly grey, as natural textures are
        octave = F.interpolate(cells, shape, mode="bicubic" if random.random() < 0.85 else "nearest")
        texture += octave.mul_(math.exp(random.uniform(-1, 2))).tanh_()
    texture *= random.uniform(20, 150) / math.sqrt(octave_count)
    for channel, level in zip(texture[0], random.uniform(60, 190) + random.uniform(-35, 35, 3), strict=True):
        channel.add_(level)
    return texture


def draw_gravel(random: np.random.Generator, shape: Shape, device: torch.device) -> Tensor:
    """Return (1, 3, H, W): layers of shaded grains that occlude and cast shadows on those below, as gravel does."""
    grain_size = math.exp(random.uniform(*np.log(GRAIN_SIZE_RANGE)))
    threshold, shadow_strength, contrast = random.uniform([0.2, 0.2, 0.1], [1.0, 0.8, 0.6]).tolist()
    saturation, shadow_offset = random.random() ** 2 / 2, random.integers(-2, 3, 2).tolist()
    texture = torch.full((1, 3, *shape), random.uniform(0.05, 0.4), device=device)
    for _ in range(random.integers(*GRAVEL_LAYER_COUNT_RANGE)):
        cell_size = grain_size * np.exp(random.uniform(-0.4, 0.4, 2))
        heights = F.interpolate(sample_noise(random, shape, cell_size, device, 1), shape, mode="bicubic")
        coverage = (4 * (heights - threshold)).clamp_(0, 1)
        colors = sample_noise(random, shape, 1.5 * cell_size, device)
        colors = F.interpolate((contrast * colors[:, :1].lerp(colors, saturation)).exp_(), shape, mode="bilinear")
        texture *= 1 - shadow_strength * coverage.roll(shadow_offset, (2, 3))
        texture.lerp_(colors * (0.7 + heights / 4), coverage)
    # Browns cause the most false positives, so red tends to exceed blue.
    log_gains = random.uniform(-0.1, 0.4) * np.array([1, 0, -1]) + random.uniform(-0.1, 0.1, 3)
    for channel, gain in zip(texture[0], random.uniform(70, 200) * np.exp(log_gains), strict=True):
        channel.mul_(gain)
    return texture


def draw_texture(seed: int, height: int, width: int, device: torch.device) -> Tensor:
    """Return (height, width, 3) pixels from 0 to 255."""
    random = np.random.default_rng(seed)
    draw_pixels = draw_gravel if random.random() < GRAVEL_PROBABILITY else draw_octaves
    return draw_pixels(random, (height, width), device)[0].permute(1, 2, 0).clamp_(0, 255)
