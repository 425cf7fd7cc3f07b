"""Time a training step of the hybrid graph alone against the loop-by-loop reference, at equal outputs.

Run from the repository root: python -m benchmarks.hybrid_graph [--device cuda]
"""

import argparse
import copy
import statistics
import time
from functools import partial

import torch

from crowdtally.networks.hybrid_graph import HybridGraph
from tests.networks.graph_reference import run_reference_graph

MAX_RELATIVE_ERROR = 1e-9
COMPARED_BATCH_SIZE = 2


def run_step(forward, states, parameters):
    """Return the outputs and the gradients of one forward and backward pass."""
    outputs = forward(states)
    return [*outputs, *torch.autograd.grad(sum(output.square().mean() for output in outputs), [*states, *parameters])]


def build_steps(graph, states):
    forwards = {"loop": partial(run_reference_graph, graph), "batched": graph}
    return {name: partial(run_step, forward, states, list(graph.parameters())) for name, forward in forwards.items()}


def compute_relative_error(graph, states):
    """Compare both forms in float64, since rounding in float32 or TF32 changes some gradients by more than 1e-3."""
    states = [state[:, :COMPARED_BATCH_SIZE].detach().double().requires_grad_() for state in states]
    steps = build_steps(copy.deepcopy(graph).double(), states)
    pairs = zip(steps["loop"](), steps["batched"](), strict=True)
    return torch.stack([(actual - expected).norm() / expected.norm() for expected, actual in pairs]).max().item()


def time_step(step, device):
    torch.get_device_module(device).synchronize()
    start = time.perf_counter()
    step()
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--size", type=int, default=50, help="side of the feature map: 50 for a 400 px crop")
    parser.add_argument("--channels", type=int, default=64)
    parser.add_argument("--nodes", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    torch.manual_seed(0)
    graph = HybridGraph(options.channels, task_count=2, node_count=options.nodes, iteration_count=3, has_adapter=True)
    graph.to(options.device)
    shape = (options.nodes, options.batch_size, options.size, options.size, options.channels)
    states = [torch.randn(shape, device=options.device, requires_grad=True) for _ in range(2)]
    error = compute_relative_error(graph, states)
    if not error < MAX_RELATIVE_ERROR:
        raise SystemExit(f"outputs or gradients differ: relative error {error:.1e}")
    steps = build_steps(graph, states)
    rounds = [[time_step(step, options.device) for step in steps.values()] for _ in range(1 + options.repeats)]
    loop_seconds, batched_seconds = map(statistics.median, zip(*rounds[1:], strict=True))  # the first is the warm-up
    print(
        f"{options.device}, (N, B, H, W, C) = {shape}: loop {loop_seconds * 1000:.1f} ms, "
        f"batched {batched_seconds * 1000:.1f} ms, speedup {loop_seconds / batched_seconds:.2f}, "
        f"largest relative error of an output or gradient {error:.1e}"
    )


if __name__ == "__main__":
    main()
