"""Photometric augmentation of a whole batch on its device: colour, darkness, fog, noise and JPEG artefacts."""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import dct
from torch import Tensor

from crowdtally.training.config import AugmentationConfig

# A crop's parameters: a 3 x 3 colour matrix, a colour offset, and then these.
GAMMA, NOISE_SIGMA, NOISE_OFFSET, JPEG_STEP = range(12, 16)
PARAMETER_COUNT = 16
RGB_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]])
JPEG_BLOCK = 8


def draw_photometric_parameters(random: np.random.Generator, config: AugmentationConfig) -> NDArray[np.float32]:
    brightness, contrast, saturation = np.exp(random.uniform(-1, 1, 3) * config.color_jitter * [1, 1, 2])
    gains = brightness * np.exp(random.uniform(-0.3, 0.3, 3) * config.color_jitter)
    is_gray, is_dark, is_foggy, is_noisy, is_compressed = random.random(5) < [
        config.gray_probability,
        config.darkness_probability,
        config.fog_probability,
        config.noise_probability,
        config.jpeg_probability,
    ]
    gamma = 1.0
    if is_dark:
        gains, gamma = gains * random.uniform(0.35, 0.9, 3).clip(max=random.uniform(0.35, 0.9)), random.uniform(1, 1.6)
    if is_gray:
        gains, saturation = np.full(3, gains.mean()), 0.0
    matrix = (saturation * np.eye(3) + (1 - saturation) * RGB_TO_YCBCR[0]) * contrast * gains[:, None]
    offset = (1 - contrast) * 110 * gains
    if is_foggy:
        opacity = random.uniform(0.2, 0.6)
        matrix, offset = matrix * (1 - opacity), offset * (1 - opacity) + opacity * random.uniform(130, 240)
    noise_sigma, jpeg_step = is_noisy * random.uniform(2, 10), is_compressed * random.uniform(4, 20)
    return np.array([*matrix.ravel(), *offset, gamma, noise_sigma, random.random(), jpeg_step], np.float32)


@cache
def create_noise(size: int, device: torch.device) -> Tensor:
    """Return fixed Gaussian noise. A crop reads it at a random offset, which is cheaper than drawing new noise."""
    return torch.randn(size, generator=torch.Generator().manual_seed(0)).to(device)


@cache
def create_jpeg_transforms(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the matrices from an RGB block to YCbCr DCT coefficients, over their relative steps, and back."""
    basis = dct(np.eye(JPEG_BLOCK), axis=0, norm="ortho")
    frequency_sums = np.add.outer(np.arange(JPEG_BLOCK), np.arange(JPEG_BLOCK)).ravel()
    steps = np.outer(1 + 0.6 * frequency_sums, [1, 2, 2]).reshape(-1, 1)
    forward = np.kron(np.kron(basis, basis), RGB_TO_YCBCR) / steps
    return torch.tensor(forward.T).float().to(device), torch.tensor(np.linalg.inv(forward).T).float().to(device)


def add_jpeg_artifacts(image: Tensor, step: float) -> None:
    """Quantise the DCT coefficients of `image` (H, W, 3) in place. H and W are multiples of 8."""
    forward, inverse = create_jpeg_transforms(image.device)
    blocks = image.view(-1, JPEG_BLOCK, image.shape[1] // JPEG_BLOCK, JPEG_BLOCK * 3).transpose(1, 2)
    coefficients = (blocks.flatten(2) @ forward).div_(step).round_().mul_(step)
    blocks.copy_((coefficients @ inverse).view(blocks.shape))


def apply_photometric(images: Tensor, parameters: NDArray[np.float32], device_parameters: Tensor) -> Tensor:
    """Return `images` (B, H, W, 3), on a scale of 0 to 255, changed by each crop's `parameters`."""
    matrices, offsets = device_parameters[:, :9].view(-1, 3, 3), device_parameters[:, None, 9:12]
    images = torch.baddbmm(offsets, images.flatten(1, 2), matrices.mT).clamp_(0, 255).view(images.shape)
    size = images[0].numel()
    for index, crop_parameters in enumerate(parameters.tolist()):
        if (gamma := crop_parameters[GAMMA]) != 1:
            images[index].pow_(gamma).mul_(255 ** (1 - gamma))
        if sigma := crop_parameters[NOISE_SIGMA]:
            noise = create_noise(2 * size, images.device).narrow(0, int(crop_parameters[NOISE_OFFSET] * size), size)
            images[index].view(-1).add_(noise, alpha=sigma)
        if step := crop_parameters[JPEG_STEP]:
            add_jpeg_artifacts(images[index], step)
    return images.clamp_(0, 255)
