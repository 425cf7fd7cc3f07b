"""The checkpoint of a run: one safetensors file, written atomically. It contains no pickle."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from crowdtally.errors import ModelError
from crowdtally.files import write_atomically

CHECKPOINT_NAME = "checkpoint.safetensors"
CHECKPOINT_VERSION = 2
METADATA_KEY = "crowdtally.checkpoint"
OPTIMIZER_PREFIX = "optimizer."


def save_checkpoint(path: Path, modules: nn.Module, optimizer: Optimizer, metadata: dict[str, Any]) -> None:
    tensors = modules.state_dict() | {
        f"{OPTIMIZER_PREFIX}{index}.{name}": tensor
        for index, state in optimizer.state_dict()["state"].items()
        for name, tensor in state.items()
        if isinstance(tensor, Tensor)  # Muon derives its `use_muon` flag again from the parameter's group
    }
    with write_atomically(path) as temporary_path:
        save_file(
            {name: tensor.cpu().contiguous() for name, tensor in tensors.items()},
            temporary_path,
            {METADATA_KEY: json.dumps({"format_version": CHECKPOINT_VERSION} | metadata)},
        )


def read_checkpoint_metadata(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "numpy") as file:  # "pt" opens the path twice, and a run may replace the file in between
            metadata: dict[str, Any] = json.loads((file.metadata() or {})[METADATA_KEY])
    except (SafetensorError, KeyError, ValueError) as error:
        raise ModelError(f"{path}: not a crowdtally checkpoint: {error}") from error
    if metadata["format_version"] > CHECKPOINT_VERSION:
        raise ModelError(f"{path}: checkpoint format {metadata['format_version']} needs a newer crowdtally")
    return metadata


def restore_checkpoint(path: Path, modules: nn.Module, optimizer: Optimizer) -> None:
    with safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    states: defaultdict[int, dict[str, Tensor]] = defaultdict(dict)
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for key in [key for key in tensors if key.startswith(OPTIMIZER_PREFIX)]:
        index, name = key.removeprefix(OPTIMIZER_PREFIX).split(".")
        tensor, parameter = tensors.pop(key), parameters[int(index)]
        # The fused optimiser pairs elements by memory offset, so a moment needs its parameter's strides.
        states[int(index)][name] = parameter.detach().clone().copy_(tensor) if name != "step" else tensor
    for state in states.values():
        if "momentum" in state:  # Muon's state in format 1
            state["momentum_buffer"] = state.pop("momentum")
            del state["step"]
    modules.load_state_dict(tensors)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
