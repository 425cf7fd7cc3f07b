"""Where training uses bfloat16."""

from functools import partial

import torch
from torch import Tensor, nn


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def convolve_in_float32(conv: nn.Conv2d, features: Tensor) -> Tensor:
    with torch.autocast(features.device.type, enabled=False):
        return type(conv).forward(conv, features.float()).to(features.dtype)


def exempt_slow_convolutions(network: nn.Module) -> None:
    """Run strided and large depthwise convolutions in float32: their CPU backward pass is then several times faster."""
    for conv in network.modules():
        if isinstance(conv, nn.Conv2d) and conv.groups > 1 and (conv.stride[0] > 1 or conv.kernel_size[0] > 3):
            conv.forward = partial(convolve_in_float32, conv)  # type: ignore[method-assign]
