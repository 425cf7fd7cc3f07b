"""The hybrid graph of HyGnn (Luo et al., AAAI 2020): equations 3 to 9.

The N nodes of a task (the paper's "domain") are one tensor (N, B, H, W, C), so each layer runs once per task.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

KERNEL_SIZE = 3
SHIFTS = (slice(0, -2), slice(1, -1), slice(2, None))  # what each kernel tap reads of a padded axis
INITIAL_UPDATE_LOGIT = -2.0  # a GRU starts by keeping 88% of its state, so the back-ends learn from the first step


def merge_nodes(nodes: Tensor) -> Tensor:
    """(N, B, H, W, C) -> (N x B, C, H, W), a channels-last view."""
    return nodes.flatten(0, 1).permute(0, 3, 1, 2)


def split_nodes(maps: Tensor, nodes: Tensor) -> Tensor:
    """(N x B, C, H, W) -> the shape of `nodes`."""
    return maps.permute(0, 2, 3, 1).reshape_as(nodes)


def convolve_dynamically(nodes: Tensor, kernels: Tensor) -> Tensor:
    """Convolve each channel of each node and image with its own kernel. `kernels` is (N x B, C, 3, 3)."""
    if torch.onnx.is_in_onnx_export():  # ONNX fixes a convolution's group count, which here depends on B
        padded = F.pad(nodes.flatten(0, 1), (0, 0, 1, 1, 1, 1))
        bands = [padded[:, rows] for rows in SHIFTS]
        windows = [band[:, :, columns] for band in bands for columns in SHIFTS]
        taps = kernels.flatten(2).permute(2, 0, 1)[:, :, None, None]  # (9, N x B, 1, 1, C)
        terms = [window * taps[index] for index, window in enumerate(windows)]
        return sum(terms[1:], start=terms[0]).reshape_as(nodes)
    maps = merge_nodes(nodes)
    map_count, channel_count, height, width = maps.shape
    grouped = maps.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)  # (1, N x B x C, H, W)
    output = F.conv2d(grouped, kernels.flatten(0, 1)[:, None], padding=1, groups=map_count * channel_count)
    return split_nodes(output[0].unflatten(0, (map_count, channel_count)), nodes).contiguous()


class Adapter(nn.Module):
    """The one-shot learner E of eq. 4 and 7 (figure 3): a depthwise 3 x 3 kernel per channel, node and image."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.channel_count = channel_count
        hidden_count = max(channel_count // 4, 4)
        self.encoder = nn.Conv2d(channel_count, hidden_count, 3, stride=2, padding=1)
        self.predictor = nn.Linear(hidden_count, channel_count * KERNEL_SIZE**2)
        with torch.no_grad():  # kernels start near the identity
            self.predictor.bias.zero_().view(channel_count, KERNEL_SIZE, KERNEL_SIZE)[:, 1, 1] = 1

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """Return E(source) * target."""
        descriptors = self.encoder(merge_nodes(source)).relu().mean(dim=(2, 3))
        kernels = self.predictor(descriptors).view(-1, self.channel_count, KERNEL_SIZE, KERNEL_SIZE)
        return convolve_dynamically(target, kernels)


class ConvGru(nn.Module):
    """U_GRU of eq. 8 and 9, with 1 x 1 convolutions."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.reset_gate = nn.Conv2d(2 * channel_count, channel_count, 1)
        self.update_gate = nn.Conv2d(2 * channel_count, channel_count, 1)
        self.candidate = nn.Conv2d(2 * channel_count, channel_count, 1)
        assert self.update_gate.bias is not None
        nn.init.constant_(self.update_gate.bias, INITIAL_UPDATE_LOGIT)

    def forward(self, nodes: Tensor, messages: Tensor) -> Tensor:
        state, message = merge_nodes(nodes), merge_nodes(messages)
        inputs = torch.cat([state, message], dim=1)
        reset, update = self.reset_gate(inputs).sigmoid_(), self.update_gate(inputs).sigmoid_()
        candidate = self.candidate(torch.cat([reset * state, message], dim=1)).tanh_()
        return split_nodes(torch.lerp(state, candidate, update), nodes)


class CrossDomainStage(nn.Module):
    """Updates the nodes of task n from the same-scale nodes of task m."""

    def __init__(self, channel_count: int, has_adapter: bool) -> None:
        super().__init__()
        self.edge_adapter = Adapter(channel_count) if has_adapter else None
        self.message_adapter = Adapter(channel_count) if has_adapter else None
        self.edge_conv = nn.Conv2d(channel_count, channel_count, 3, padding=1)
        self.gru = ConvGru(channel_count)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        adapted = source if self.edge_adapter is None else self.edge_adapter(source, target)  # eq. 4
        edges = split_nodes(self.edge_conv(merge_nodes(adapted - target)), target)  # eq. 5
        messages = edges.sigmoid() * source
        if self.message_adapter is not None:
            messages = self.message_adapter(messages, target)  # eq. 7
        updated: Tensor = self.gru(target, messages)  # eq. 8
        return updated


class CrossScaleStage(nn.Module):
    """Updates each node of a task from the task's other nodes."""

    def __init__(self, channel_count: int, node_count: int) -> None:
        super().__init__()
        self.node_count = node_count
        self.edge_conv = nn.Conv2d(channel_count, channel_count, 3, padding=1, bias=False)
        self.edge_bias = nn.Parameter(torch.zeros(channel_count))
        self.gru = ConvGru(channel_count)

    def forward(self, nodes: Tensor) -> Tensor:
        # Conv(h_i - h_j) = p_i - p_j + bias, with p_i = Conv(h_i - h_0): N - 1 convolutions give N(N - 1) edges.
        first, others = nodes.split([1, self.node_count - 1])
        projections = split_nodes(self.edge_conv(merge_nodes(others - first)), others)
        projections = torch.cat([torch.zeros_like(first), projections])
        target_terms = self.edge_bias.to(projections.dtype) - projections
        messages = []
        for offset in range(1, self.node_count):  # the N edges from i = j - offset to j, at once
            edges = projections.roll(offset, 0) + target_terms  # eq. 3
            messages.append(edges.sigmoid_() * nodes.roll(offset, 0))  # eq. 6
        updated: Tensor = self.gru(nodes, sum(messages[1:], start=messages[0]))  # eq. 9
        return updated


class HybridGraph(nn.Module):
    """K iterations of two-stage message passing. With one task there is no cross-domain stage."""

    def __init__(
        self, channel_count: int, *, task_count: int, node_count: int, iteration_count: int, has_adapter: bool
    ) -> None:
        super().__init__()
        self.iteration_count = iteration_count
        self.cross_domain = nn.ModuleList(  # indexed by the target task
            CrossDomainStage(channel_count, has_adapter) for _ in range(task_count if task_count > 1 else 0)
        )
        self.cross_scale = nn.ModuleList(CrossScaleStage(channel_count, node_count) for _ in range(task_count))

    def forward(self, states: Sequence[Tensor]) -> Sequence[Tensor]:
        """Map each task's h^(0) to its h^(K), both (N, B, H, W, C)."""
        for _ in range(self.iteration_count):
            if self.cross_domain:
                states = [stage(states[1 - task], states[task]) for task, stage in enumerate(self.cross_domain)]
            states = [stage(states[task]) for task, stage in enumerate(self.cross_scale)]
        return states
