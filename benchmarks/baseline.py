"""The unit of every speed figure: one eager PyTorch forward pass of CSRNet at 1024 x 768."""

import time

import torch
from torch import nn

from crowdtally.concurrency import get_core_count

FRONT_END_STAGES = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512))  # the first ten layers of VGG-16
BACK_END_WIDTHS = (512, 512, 512, 256, 128, 64)


def build_csrnet() -> nn.Sequential:
    """Return CSRNet (Li et al., CVPR 2018) with random weights: 16.3 M parameters."""
    layers: list[nn.Module] = []
    channels = 3
    for index, widths in enumerate((*FRONT_END_STAGES, BACK_END_WIDTHS)):
        dilation = 2 if index == len(FRONT_END_STAGES) else 1
        if 0 < index < len(FRONT_END_STAGES):
            layers.append(nn.MaxPool2d(2))
        for width in widths:
            layers += [nn.Conv2d(channels, width, 3, padding=dilation, dilation=dilation), nn.ReLU(inplace=True)]
            channels = width
    return nn.Sequential(*layers, nn.Conv2d(channels, 1, 1)).eval()


def time_baseline(repeat_count: int = 3) -> float:
    """Return the seconds of the fastest of `repeat_count` passes, on all usable cores."""
    torch.set_num_threads(get_core_count())
    network, image = build_csrnet(), torch.randn(1, 3, 768, 1024)
    durations = []
    with torch.inference_mode():
        for _ in range(repeat_count):
            start = time.perf_counter()
            network(image)
            durations.append(time.perf_counter() - start)
    return min(durations)


if __name__ == "__main__":
    print(f"{time_baseline() * 1000:.0f} ms")
