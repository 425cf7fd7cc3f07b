"""HyGnn's equations 3 to 9 as printed: one image, task, node and edge at a time, with a HybridGraph's weights.

A node's state is (1, C, H, W).
"""

import torch
from torch.nn import functional as F


def adapt_node(adapter, source, target):
    kernels = adapter.predictor(adapter.encoder(source).relu().mean(dim=(2, 3)))
    return F.conv2d(target, kernels.view(-1, 1, 3, 3), padding=1, groups=target.shape[1])


def update_node(gru, state, message):
    inputs = torch.cat([state, message], dim=1)
    reset, update = gru.reset_gate(inputs).sigmoid(), gru.update_gate(inputs).sigmoid()
    candidate = gru.candidate(torch.cat([reset * state, message], dim=1)).tanh()
    return (1 - update) * state + update * candidate


def pass_across_domains(stage, source, target):
    if stage.edge_adapter is None:
        message = stage.edge_conv(source - target).sigmoid() * source
    else:
        adapted = adapt_node(stage.edge_adapter, source, target)  # eq. 4
        edge = stage.edge_conv(adapted - target)  # eq. 5
        message = adapt_node(stage.message_adapter, edge.sigmoid() * source, target)  # eq. 7
    return update_node(stage.gru, target, message)  # eq. 8


def pass_across_scales(stage, nodes, j):
    message = 0
    for i in range(len(nodes)):
        if i != j:
            edge = F.conv2d(nodes[i] - nodes[j], stage.edge_conv.weight, stage.edge_bias, padding=1)  # eq. 3
            message = message + edge.sigmoid() * nodes[i]  # eq. 6
    return update_node(stage.gru, nodes[j], message)  # eq. 9


def run_image(graph, h):
    scales = range(len(h[0]))
    for _ in range(graph.iteration_count):
        if len(h) == 2:
            h = [[pass_across_domains(graph.cross_domain[n], h[1 - n][i], h[n][i]) for i in scales] for n in (0, 1)]
        h = [[pass_across_scales(graph.cross_scale[n], h[n], j) for j in scales] for n in range(len(h))]
    return h


def run_reference_graph(graph, states):
    """Take and return what HybridGraph.forward does: a (N, B, H, W, C) tensor per task."""
    images = zip(*(state.permute(1, 0, 4, 2, 3).contiguous() for state in states), strict=True)
    outputs = [run_image(graph, [nodes.split(1) for nodes in tasks]) for tasks in images]
    return [
        torch.stack([torch.cat(nodes) for nodes in task]).permute(1, 0, 3, 4, 2) for task in zip(*outputs, strict=True)
    ]
