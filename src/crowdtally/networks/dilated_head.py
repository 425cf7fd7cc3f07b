"""The dilated back-ends of CSRNet and HyGnn, and the multi-scale fusions of HyGnn's table 2."""

from typing import Literal, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from crowdtally.networks.hybrid_graph import HybridGraph
from crowdtally.settings import Settings

INITIAL_NOISE_GAIN = 0.1


class DilatedHeadConfig(Settings):
    widths: tuple[PositiveInt, ...] = Field(default=(512, 512, 512, 256, 256, 128, 128, 64), min_length=1)
    dilation_rates: PositiveInt | tuple[PositiveInt, ...] = 2  # one for all layers, or one per layer
    batch_norm: bool = False
    fusion: Literal["none", "psp", "bidirectional", "graph"] = "graph"  # "none" is CSRNet
    multi_task: bool = True  # add the localization back-end
    adapter: bool = True
    node_count: int = Field(default=3, ge=2, le=8)  # N
    iteration_count: int = Field(default=3, ge=1)  # K

    @model_validator(mode="after")
    def check_rate_count(self) -> Self:
        if len(self.get_rates()) != len(self.widths):
            raise ValueError(f"dilation_rates has {len(self.get_rates())} values and widths has {len(self.widths)}")
        return self

    def get_rates(self) -> tuple[int, ...]:
        rates = self.dilation_rates
        return (rates,) * len(self.widths) if isinstance(rates, int) else rates


def build_conv(input_channels: int, output_channels: int, kernel_size: int, rate: int = 1) -> nn.Conv2d:
    """Return a size-preserving convolution that starts as the identity on its first channels, plus noise.

    Without batch norm, eight randomly initialized layers either diverge or learn slowly at the paper's learning rate.
    """
    conv = nn.Conv2d(input_channels, output_channels, kernel_size, padding=rate * (kernel_size // 2), dilation=rate)
    assert conv.bias is not None
    with torch.no_grad():
        noise = torch.randn_like(conv.weight) * INITIAL_NOISE_GAIN / conv.weight[0].numel() ** 0.5
        nn.init.dirac_(conv.weight).add_(noise)
        conv.bias.zero_()
    return conv


def build_back_end(input_channels: int, config: DilatedHeadConfig) -> nn.Sequential:
    """Return B_d or B_l."""
    layers = nn.Sequential()
    for width, rate in zip(config.widths, config.get_rates(), strict=True):
        layers.append(build_conv(input_channels, width, 3, rate))
        layers.extend([nn.BatchNorm2d(width), nn.ReLU(inplace=True)] if config.batch_norm else [nn.ReLU(inplace=True)])
        input_channels = width
    return layers


class Pyramid(nn.Module):
    """h_i^(0) = R(P(f, s_i)) for s_i = 1, 2, 4, ... (eq. 1 and 2)."""

    def __init__(self, channel_count: int, node_count: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(build_conv(channel_count, channel_count, 1) for _ in range(node_count))

    def forward(self, features: Tensor) -> list[Tensor]:
        height, width = features.shape[2:]
        nodes = [self.convs[0](features)]
        for level in range(1, len(self.convs)):
            factor = 2**level
            pooled = self.convs[level](F.avg_pool2d(features, factor, ceil_mode=True, count_include_pad=False))
            # Upsampling by `factor` and cropping keeps the cells aligned when `factor` does not divide the size.
            upsampled = F.interpolate(pooled, scale_factor=factor, mode="bilinear")
            nodes.append(upsampled[:, :, :height, :width].to(pooled.dtype))  # autocast interpolates in float32
        return nodes


class BidirectionalFusion(nn.Module):
    """Adds neighbouring scales coarse to fine, then fine to coarse, with a convolution after each sum."""

    def __init__(self, channel_count: int, node_count: int) -> None:
        super().__init__()
        self.edges = [(level + 1, level) for level in reversed(range(node_count - 1))]
        self.edges += [(level, level + 1) for level in range(node_count - 1)]
        self.convs = nn.ModuleList(build_conv(channel_count, channel_count, 3) for _ in self.edges)

    def forward(self, nodes: list[Tensor]) -> list[Tensor]:
        nodes = list(nodes)
        for (source, target), conv in zip(self.edges, self.convs, strict=True):
            nodes[target] = conv(nodes[source] + nodes[target]).relu()
        return nodes


class DilatedHead(nn.Module):
    """Maps the front-end's features (B, input_channels, H, W) to f_d and f_l, each (B, output_channels, H, W)."""

    def __init__(self, input_channels: int, config: DilatedHeadConfig) -> None:
        super().__init__()
        channel_count, node_count, task_count = config.widths[-1], config.node_count, 2 if config.multi_task else 1
        self.output_channels = channel_count * (1 if config.fusion == "none" else node_count)
        self.has_pyramid = config.fusion != "none"
        self.branches = nn.ModuleList()
        for _ in range(task_count):
            branch = build_back_end(input_channels, config)
            if self.has_pyramid:
                branch.append(Pyramid(channel_count, node_count))
            if config.fusion == "bidirectional":
                branch.append(BidirectionalFusion(channel_count, node_count))
            self.branches.append(branch)
        self.hybrid_graph = None
        if config.fusion == "graph":
            self.hybrid_graph = HybridGraph(
                channel_count,
                task_count=task_count,
                node_count=node_count,
                iteration_count=config.iteration_count,
                has_adapter=config.adapter,
            )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the counting features, and the localization features if the head is multi-task."""
        tasks = [branch(features) for branch in self.branches]
        if self.hybrid_graph is not None:
            states = self.hybrid_graph([torch.stack([node.permute(0, 2, 3, 1) for node in nodes]) for nodes in tasks])
            tasks = [state.permute(0, 1, 4, 2, 3).unbind() for state in states]
        if self.has_pyramid:
            tasks = [torch.cat(nodes, dim=1) for nodes in tasks]  # eq. 10
        return tasks[0], tasks[1] if len(tasks) > 1 else None
