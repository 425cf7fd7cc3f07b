"""The predictor: a head's hidden features, and the readouts of density, heatmap and head size."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from crowdtally.networks.backbones import FINEST_STRIDE
from crowdtally.networks.config import NetworkConfig
from crowdtally.networks.dilated_head import DilatedHead
from crowdtally.networks.layers import build_conv_block

HEATMAP_STRIDE = 2
HEATMAP_CHANNELS = 16
INITIAL_LOGIT = -4.0  # most cells are empty
RELU_GAIN, INITIAL_RELU_BIAS = 0.1, 0.3  # densities are far below 1; a positive bias keeps the ReLU's gradient non-zero


class PlainHead(nn.Module):
    """A stack of 3 x 3 convolutions whose output both readouts share."""

    def __init__(self, input_channels: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.convs = nn.Sequential(*(build_conv_block(*pair) for pair in pairwise((input_channels, *widths))))
        self.output_channels = widths[-1]

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.convs(features), None


def build_output_conv(input_channels: int, output_channels: int, kernel_size: int, bias: float) -> nn.Conv2d:
    conv = nn.Conv2d(input_channels, output_channels, kernel_size, padding=kernel_size // 2)
    assert conv.bias is not None
    nn.init.constant_(conv.bias, bias)
    return conv


class HeatmapReadout(nn.Module):
    """Hidden features at `stride` and the backbone's finest features -> logits (B, 1, H/2, W/2)."""

    def __init__(self, hidden_channels: int, finest_channels: int, stride: int) -> None:
        super().__init__()
        self.factor = stride // FINEST_STRIDE
        self.projection = nn.Conv2d(hidden_channels, self.factor**2 * HEATMAP_CHANNELS, 1)
        self.fusion = build_conv_block(HEATMAP_CHANNELS + finest_channels, HEATMAP_CHANNELS)
        self.output = build_output_conv(HEATMAP_CHANNELS, (FINEST_STRIDE // HEATMAP_STRIDE) ** 2, 3, INITIAL_LOGIT)

    def forward(self, hidden: Tensor, finest: Tensor) -> Tensor:
        fused = self.fusion(torch.cat([F.pixel_shuffle(self.projection(hidden), self.factor), finest], 1))
        return F.pixel_shuffle(self.output(fused), FINEST_STRIDE // HEATMAP_STRIDE).float()


class Predictor(nn.Module):
    """Modulated features -> the maps `density`, and `heatmap` and `head_size` if the config has them."""

    def __init__(self, config: NetworkConfig, input_channels: int, finest_channels: int) -> None:
        super().__init__()
        self.head = (
            DilatedHead(input_channels, config.dilated)
            if config.head == "dilated"
            else PlainHead(input_channels, config.head_widths)
        )
        hidden_channels = self.head.output_channels
        self.uses_relu = config.density_activation == "relu"
        self.density = build_output_conv(hidden_channels, 1, 1, INITIAL_RELU_BIAS if self.uses_relu else INITIAL_LOGIT)
        self.heatmap = HeatmapReadout(hidden_channels, finest_channels, config.stride) if config.heatmap else None
        self.head_size = build_output_conv(hidden_channels, 1, 1, math.log(16)) if config.head_size else None

    def forward(self, features: Tensor, finest: Tensor) -> dict[str, Tensor]:
        counting, localization = self.head(features)
        # In bfloat16, a logit near -4 has a step of 1/32, which is 3% of its density.
        with torch.autocast(features.device.type, enabled=False):
            logits = self.density(counting.float())
        maps = {"density": RELU_GAIN * F.relu(logits) if self.uses_relu else F.softplus(logits)}
        if self.heatmap is not None:
            maps["heatmap"] = self.heatmap(counting if localization is None else localization, finest)
        if self.head_size is not None:
            maps["head_size"] = self.head_size(counting).float()
        return maps
