"""Necks: feature maps by stride -> one feature map at the finest of those strides."""

import torch
from torch import Tensor, nn

from crowdtally.networks.layers import build_conv_block, upsample_features


class PyramidNeck(nn.Module):
    """A top-down feature pyramid. `input_channels` is in order of ascending stride."""

    def __init__(self, input_channels: list[int], channels: int) -> None:
        super().__init__()
        self.lateral_convs = nn.ModuleList(build_conv_block(count, channels, 1) for count in input_channels)
        self.fusion_convs = nn.ModuleList(build_conv_block(channels, channels) for _ in input_channels)

    def forward(self, levels: list[Tensor]) -> Tensor:
        fused: Tensor = self.fusion_convs[-1](self.lateral_convs[-1](levels[-1]))
        for index in reversed(range(len(levels) - 1)):
            fused = self.fusion_convs[index](self.lateral_convs[index](levels[index]) + upsample_features(fused))
        return fused


class ConcatNeck(nn.Module):
    """MDKNet's neck: every level is upsampled to the finest, concatenated and reduced to `channels`."""

    def __init__(self, input_channels: list[int], channels: int) -> None:
        super().__init__()
        self.reduction = build_conv_block(sum(input_channels), channels, 1)

    def forward(self, levels: list[Tensor]) -> Tensor:
        upsampled = [upsample_features(level, 2**index) for index, level in enumerate(levels)]
        reduced: Tensor = self.reduction(torch.cat(upsampled, 1))
        return reduced


NECKS = {"pyramid": PyramidNeck, "concat": ConcatNeck}
