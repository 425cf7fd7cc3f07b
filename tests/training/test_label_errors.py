"""Every command that learns from labels refuses those in which `dataset validate` finds an error."""

import shutil

import numpy as np
import pytest

from crowdtally.datasets.loading import load_dataset
from crowdtally.datasets.validation import check_training_data, validate_dataset
from crowdtally.errors import DatasetError
from crowdtally.training.config import DatasetConfig
from crowdtally.training.config_loading import load_config
from crowdtally.training.data.sets import load_training_sets
from tests.ablation.helpers import write_dataset

CORRUPTIONS = {  # by a part of the expected cause
    "fractions of the image": lambda path: np.savetxt(path, np.loadtxt(path) / 100),
    "outside the 96 x 72 image": lambda path: np.savetxt(path, np.loadtxt(path) * 10),
    "every point is duplicated": lambda path: path.write_text(path.read_text() * 2),
    "not found": lambda path: path.with_suffix(".png").unlink(),
    "truncated": lambda path: path.with_suffix(".png").write_bytes(path.with_suffix(".png").read_bytes()[:150]),
    "in two splits": lambda path: shutil.copy(path.parent.parent / "train/0.png", path.with_suffix(".png")),
}


@pytest.fixture
def data_path(tmp_path):
    return write_dataset(tmp_path / "data", {"train": 2, "val": 3, "test": 3})


@pytest.mark.parametrize("cause", CORRUPTIONS)
def test_each_error_of_the_validator_is_raised_unless_its_image_is_excluded(data_path, cause):
    CORRUPTIONS[cause](data_path / "val/2.txt")
    with pytest.raises(DatasetError, match=cause) as error_info:
        check_training_data(load_dataset(data_path))
    assert str(error_info.value) == str(validate_dataset(load_dataset(data_path)).faults[0])
    entry = DatasetConfig(path=str(data_path), exclude=["2"])
    (training_set,) = load_training_sets(load_config("fast").model_copy(update={"datasets": [entry]}))
    assert len(training_set.validation_samples) == 2


@pytest.mark.parametrize("cause", CORRUPTIONS)
def test_the_test_split_is_not_checked(data_path, cause):
    CORRUPTIONS[cause](data_path / "test/2.txt")
    check_training_data(load_dataset(data_path))
    assert validate_dataset(load_dataset(data_path)).faults[0].is_error


@pytest.mark.parametrize(
    "command", ["finetune", "train fast --data", "ablate mdknet-short --data", "calibrate fast --data"]
)
def test_command_names_the_file_and_the_cause_and_writes_nothing(data_path, tmp_path, run_cli, command):
    CORRUPTIONS["fractions of the image"](data_path / "train/1.txt")
    result = run_cli(*command.split(), data_path, "--output", tmp_path / "output.onnx")
    assert result.exit_status == 1
    assert "1.txt: every coordinate is between 0 and 1" in result.stderr
    assert list(tmp_path.iterdir()) == [data_path]
