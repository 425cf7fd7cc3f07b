"""Selects the runtime of a device, and imports only that one."""

import re

from crowdtally.errors import UsageError, require_extra
from crowdtally.models.model_file import ModelFile
from crowdtally.runtimes.protocol import Runtime


def create_runtime(model_file: ModelFile, device: str, thread_count: int) -> Runtime:
    if device == "cpu":
        from crowdtally.runtimes.onnx_runtime import OnnxRuntime

        return OnnxRuntime(model_file, thread_count)
    if not re.fullmatch(r"cuda(:\d+)?", device):
        raise UsageError(f"unknown device {device!r}: expected cpu, cuda or cuda:N")
    require_extra("train", f"device {device}")
    from crowdtally.runtimes.torch_runtime import TorchRuntime

    return TorchRuntime(model_file, device, thread_count)
