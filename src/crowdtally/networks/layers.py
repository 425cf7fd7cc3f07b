"""Layers that several parts of the network share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def build_conv_block(input_channels: int, output_channels: int, kernel_size: int = 3) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, kernel_size, padding=kernel_size // 2, bias=False),
        nn.BatchNorm2d(output_channels),
        nn.ReLU(inplace=True),
    )


def upsample_features(features: Tensor, factor: int = 2) -> Tensor:
    if factor == 1:
        return features
    # CUDA autocast promotes interpolation to float32, which doubles the memory traffic of all that follows.
    with torch.autocast(features.device.type, enabled=False):
        return F.interpolate(features, scale_factor=float(factor), mode="bilinear")
