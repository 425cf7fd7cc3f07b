import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from crowdtally.errors import ModelError
from crowdtally.training.checkpoints import CHECKPOINT_NAME, CHECKPOINT_VERSION, METADATA_KEY, read_checkpoint_metadata
from crowdtally.training.config_loading import load_config
from crowdtally.training.run import train_model

STORED = Path(__file__).parent / "stored"
DISCS = Path(__file__).parents[1] / "compatibility/v1/discs"


@pytest.mark.parametrize(
    ("optimizer", "expected_weights"),
    [("muon", [-0.00084965, 1.00449276, -0.00005753]), ("adamw", [0.00655951, 1.00032353, -0.00569165])],
)
def test_format_1_resumes_to_the_weights_that_its_release_reached(tmp_path, optimizer, expected_weights):
    """The config extends `hygnn`, which has since gained keys that change the crops and the loss."""
    checkpoint_path = shutil.copyfile(STORED / f"{optimizer}.safetensors", tmp_path / CHECKPOINT_NAME)
    assert read_checkpoint_metadata(checkpoint_path)["schedule"]["step"] == 2
    train_model(load_config(STORED / "config.toml", [f"train.optimizer={optimizer}"], [DISCS]), tmp_path)
    weights = load_file(checkpoint_path)["student.network.predictors.0.head.branches.0.0.weight"]
    assert weights[0, 0, 1].tolist() == pytest.approx(expected_weights, abs=2e-5)
    assert read_checkpoint_metadata(checkpoint_path)["format_version"] == CHECKPOINT_VERSION


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    save_file({}, tmp_path / CHECKPOINT_NAME, {METADATA_KEY: json.dumps({"format_version": CHECKPOINT_VERSION + 1})})
    with pytest.raises(ModelError, match="needs a newer crowdtally"):
        read_checkpoint_metadata(tmp_path / CHECKPOINT_NAME)
