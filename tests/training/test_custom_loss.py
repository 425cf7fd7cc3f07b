import shutil
import sys

import pytest
import torch

from crowdtally import CrowdCounter
from crowdtally.errors import UsageError
from crowdtally.finetuning import run as finetuning_run
from crowdtally.training.config_loading import load_config
from crowdtally.training.losses.maps import compute_density_loss
from crowdtally.training.run import train_model
from tests.ablation.helpers import TINY_OVERRIDES, write_dataset

MODULE_SOURCE = """
calls = []

def compute_l1_loss(density, target, points, stride):
    calls.append((density.shape, target.shape, len(points), stride))
    return (density - target).abs().sum((1, 2, 3))

def compute_unreduced_loss(density, target, points, stride):
    return density - target
"""


@pytest.fixture(autouse=True)
def install_module(tmp_path, monkeypatch):
    (tmp_path / "user_losses.py").write_text(MODULE_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("user_losses", None)


def test_a_config_imports_its_loss_and_the_files_of_its_run_never_do(tmp_path, monkeypatch, run_cli):
    data_path = write_dataset(tmp_path / "data", {"": 1})

    def train_tiny_model(directory_name, *overrides):
        return train_model(load_config("fast", [*TINY_OVERRIDES, *overrides], [data_path]), tmp_path / directory_name)

    model_path = train_tiny_model("custom", "loss.density=user_losses:compute_l1_loss").model_path
    assert sys.modules.pop("user_losses").calls == [((2, 1, 8, 8), (2, 1, 8, 8), 2, 8)] * 2

    assert CrowdCounter(model_path).card.provenance.config["loss"]["density"] == "user_losses:compute_l1_loss"
    assert run_cli("inspect", model_path).exit_status == 0
    train_tiny_model("student", f"train.initial_model={model_path}", f"train.teacher={model_path}")
    monkeypatch.setattr(finetuning_run, "compute_step_limit", lambda *_: 1)
    finetuning_run.finetune_model(data_path, tmp_path / "x.onnx", model=model_path, keep_worse=True)
    shutil.copytree(tmp_path / "custom", tmp_path / "received")
    with pytest.raises(UsageError, match=r"other \[loss\]"):
        train_tiny_model("received")
    assert "user_losses" not in sys.modules


def test_the_function_gives_the_loss_of_each_crop():
    density = torch.tensor([3.0, 0.5]).view(2, 1, 1, 1)
    loss = compute_density_loss(density, torch.ones_like(density), [], "user_losses:compute_l1_loss", 8)
    assert loss.tolist() == [2, 0.5]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("l1", "expected poisson, mse, bayesian, dm_count, or an import path"),
        ("absent_module:compute_loss", "No module named 'absent_module'"),
        ("user_losses:absent", "has no attribute 'absent'"),
        ("user_losses:calls", "is not callable"),
        ("user_losses:compute_unreduced_loss", r"must return a tensor of shape \(\) or \(2,\)"),
    ],
)
def test_an_invalid_loss_is_a_usage_error(name, message):
    density = torch.ones(2, 1, 1, 1)
    with pytest.raises(UsageError, match=message):
        compute_density_loss(density, density, [], load_config("fast", [f"loss.density={name}"]).loss.density, 8)
