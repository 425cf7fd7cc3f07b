"""Synthetic textures without heads. Pasted into crops, they teach the network that fine detail alone is no crowd."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from crowdtally.training.photometric import create_noise

CELL_SIZE_RANGE = (0.7, 24.0)  # pixels per noise sample; under 1 gives white noise
MAX_OCTAVE_COUNT = 3


def draw_texture(seed: int, height: int, width: int, device: torch.device) -> Tensor:
    """Return (height, width, 3) pixels from 0 to 255: octaves of coloured noise, each soft or with hard edges."""
    random = np.random.default_rng(seed)
    size = 3 * height * width
    noise = create_noise(2 ** (2 * size).bit_length(), device)
    texture = torch.zeros(1, 3, height, width, device=device)
    octave_count = int(random.integers(1, MAX_OCTAVE_COUNT + 1))
    for _ in range(octave_count):
        cell_size = max(1.0, math.exp(random.uniform(*np.log(CELL_SIZE_RANGE))))
        shape = (1, 3, math.ceil(height / cell_size), math.ceil(width / cell_size))
        cells = noise.narrow(0, int(random.integers(size)), math.prod(shape)).view(shape)
        cells = cells[:, :1].lerp(cells, random.random() ** 3)  # mostly grey, as natural textures are
        octave = F.interpolate(cells, (height, width), mode="bicubic" if random.random() < 0.85 else "nearest")
        texture += octave.mul_(math.exp(random.uniform(-1, 2))).tanh_()
    texture *= random.uniform(20, 150) / math.sqrt(octave_count)
    for channel, level in zip(texture[0], random.uniform(60, 190) + random.uniform(-35, 35, 3), strict=True):
        channel.add_(level)
    return texture[0].permute(1, 2, 0).clamp_(0, 255)
