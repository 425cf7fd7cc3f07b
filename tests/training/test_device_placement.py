"""Without a GPU, torch's meta device reveals a tensor that stays on the CPU, or a value that is read back in a step."""

from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from crowdtally.training.config_loading import load_config
from crowdtally.training.data.batches import BatchSource
from crowdtally.training.data.crops import CropPlanner, prepare_source_images
from crowdtally.training.data.sets import load_training_sets
from crowdtally.training.initialization import initialize_network
from crowdtally.training.objective import Objective, Student
from crowdtally.training.run import build_supervisor, create_schedule
from tests.ablation.helpers import TINY_OVERRIDES, write_dataset

DEVICE = torch.device("meta")
ALL_AUGMENTATIONS = [f"augmentation.{name}_probability=1" for name in ("darkness", "blur", "noise", "jpeg", "texture")]


class DeviceCheck(TorchDispatchMode):
    """Applies CUDA's rule to every operator, which the meta device does not: only a scalar may be on another device."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        devices = {value.device for value in tree_leaves((args, kwargs)) if torch.is_tensor(value) and value.ndim}
        assert len(devices) <= 1, operator
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("config_name", "overrides"),
    [
        ("fast", ALL_AUGMENTATIONS),
        ("hygnn", []),
        ("mdknet-vcl", ["domains.kappa=0"]),
        ("mdknet-gcl", ["loss.density=dm_count", "domains.reslt=true"]),
        ("mdknet-gcl", ["loss.density=bayesian", "domains.classes=density"]),
    ],
)
def test_a_step_stays_on_its_device(config_name, overrides, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it refuses the meta device
    paths = [write_dataset(tmp_path / name, {"": 3}) for name in ("first", "second")]
    config = load_config(config_name, [*TINY_OVERRIDES, *overrides], paths)
    training_sets = load_training_sets(config)
    network = initialize_network(config, training_sets, None, is_resumed=False)
    source = BatchSource(CropPlanner(prepare_source_images(training_sets, config), config), network.layout, DEVICE)
    supervisor = build_supervisor(config, training_sets, create_schedule(config, 6)).to(DEVICE)
    objective = Objective(Student(network, None).to(DEVICE), None, supervisor, config.loss, uses_bfloat16=False)
    with DeviceCheck():
        losses, _ = objective.compute_losses(source.render_batch(source.planner[0]))
        sum(losses.values()).backward()
    assert {loss.device for loss in losses.values()} == {DEVICE} == {network.predictors[0].density.weight.grad.device}
