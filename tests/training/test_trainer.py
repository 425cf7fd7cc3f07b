import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from crowdtally import CrowdCounter
from crowdtally.errors import CrowdtallyError, DatasetError, UsageError
from crowdtally.networks.loading import load_network_and_card
from crowdtally.training.checkpoints import CHECKPOINT_NAME, read_checkpoint_metadata
from crowdtally.training.config_loading import load_config
from crowdtally.training.run import train_model
from tests.ablation.helpers import TINY_OVERRIDES, write_dataset


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets")
    return [
        write_dataset(root / name, {"train": 6, "test": 2}, value) for name, value in (("dark", 30), ("light", 120))
    ]


def train_tiny_model(dataset_paths, output_directory, *overrides):
    return train_model(load_config("fast", [*TINY_OVERRIDES, *overrides], dataset_paths), output_directory)


def build_train_command(dataset_paths, output_directory, *overrides):
    command = [sys.executable, "-m", "crowdtally", "train", "fast", f"--output={output_directory}"]
    return (
        command + [f"--data={path}" for path in dataset_paths] + [f"--set={x}" for x in (*TINY_OVERRIDES, *overrides)]
    )


def assert_checkpoints_close(first_directory, second_directory, tolerance=0.0):
    first, second = (load_file(directory / CHECKPOINT_NAME) for directory in (first_directory, second_directory))
    torch.testing.assert_close(first, second, rtol=tolerance, atol=tolerance)


def test_command_learns_to_count_and_writes_a_calibrated_model(datasets, tmp_path, run_cli):
    overrides = ["train.steps=150", "train.batch_size=4", "train.learning_rate=0.01", "runtime.validation_count=1"]
    result = run_cli(*build_train_command(datasets, tmp_path, *overrides)[3:])
    assert result.exit_status == 0, result.stderr
    counter = CrowdCounter(tmp_path / "model.onnx")
    counts = [counter.count_image(datasets[0] / "train" / f"{index}.png").count for index in (0, 5)]
    assert counts[1] > 2 * counts[0] > 2  # 2 and 17 discs; the second image is the validation split
    assert counter.card.interval.image_count == 2
    assert counter.card.domain_names == ["dark", "light"]
    assert str(datasets[0].parent) not in counter.card.model_dump_json()
    assert (counter.card.layout.has_head_size, counter.card.input.auto_scale) == (False, None)  # no label is a box
    assert json.loads((tmp_path / "summary.json").read_text())["step_count"] == 150
    tags = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()
    assert {"train/loss", "dark val/mae"} <= set(tags["scalars"])
    assert tags["images"]


def test_seed_fixes_the_weights_and_test_labels_do_not_matter(datasets, tmp_path):
    copies = [shutil.copytree(path, tmp_path / "copy" / path.name) for path in datasets]
    for label_path in (tmp_path / "copy").glob("*/test/*.txt"):
        label_path.write_bytes(b"\xff not a label")
    train_tiny_model(datasets, tmp_path / "first")
    train_tiny_model(copies, tmp_path / "second")
    train_tiny_model(datasets, tmp_path / "other-seed", "train.seed=1")
    assert_checkpoints_close(tmp_path / "first", tmp_path / "second")
    with pytest.raises(AssertionError):
        assert_checkpoints_close(tmp_path / "first", tmp_path / "other-seed")


def test_killed_run_resumes_to_the_same_weights_and_labels(datasets, tmp_path):
    overrides = ["train.steps=60", "domains.kappa=0", "runtime.checkpoint_interval_seconds=0"]
    checkpoint_path = tmp_path / "killed" / CHECKPOINT_NAME
    with subprocess.Popen(build_train_command(datasets, tmp_path / "killed", *overrides)) as process:
        while process.poll() is None:
            if checkpoint_path.exists() and read_checkpoint_metadata(checkpoint_path)["schedule"]["step"] >= 8:
                process.kill()
            time.sleep(0.01)
    assert 8 <= read_checkpoint_metadata(checkpoint_path)["schedule"]["step"] < 60
    train_tiny_model(datasets, tmp_path / "killed", *overrides[:2])
    train_tiny_model(datasets, tmp_path / "whole", *overrides[:2])
    assert_checkpoints_close(tmp_path / "killed", tmp_path / "whole")
    assert load_file(checkpoint_path)["labels.labels"].max() < 1  # the virtual labels have changed

    with pytest.raises(UsageError, match=r"a run with other \[train\]"):
        train_tiny_model(datasets, tmp_path / "whole", *overrides[:2], "train.seed=5")


def test_two_processes_train_as_one(datasets, tmp_path):
    # Batch norm is frozen, because torch synchronises its statistics between GPUs only.
    overrides = ["train.steps=8", "train.batch_size=4", "train.freeze_batch_norm_after=0", "domains.kappa=0"]
    command = build_train_command(datasets, tmp_path / "two", *overrides, "runtime.process_count=2")
    process = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("model.onnx") == 1
    train_tiny_model(datasets, tmp_path / "one", *overrides)
    assert_checkpoints_close(tmp_path / "one", tmp_path / "two", tolerance=2e-4)


def test_divergence_stops_and_keeps_a_finite_checkpoint(datasets, tmp_path):
    with pytest.raises(CrowdtallyError, match=r"diverged.*train\.learning_rate \(now 1e\+06\)"):
        train_tiny_model(datasets, tmp_path, "train.learning_rate=1e6", "train.steps=100")
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / CHECKPOINT_NAME).values())
    assert not (tmp_path / "model.onnx").exists()


def test_three_images_train_at_batch_eight_within_a_time_budget(tmp_path):
    dataset = write_dataset(tmp_path / "data", {"": 3})
    overrides = ["train.batch_size=8", "train.steps=none", "train.time_budget_seconds=0.5"]
    result = train_tiny_model([dataset], tmp_path / "run", *overrides)
    assert read_checkpoint_metadata(tmp_path / "run" / CHECKPOINT_NAME)["schedule"]["progress"] == 1
    assert np.isfinite(CrowdCounter(result.model_path).count_image(dataset / "0.png").count)


def test_labels_without_points_are_refused(tmp_path):
    dataset = write_dataset(tmp_path / "data", {"": 2})
    for label_path in dataset.glob("*.txt"):
        label_path.write_text("")
    with pytest.raises(DatasetError, match="no labels"):
        train_tiny_model([dataset], tmp_path / "run")


def test_run_starts_from_a_model_file_with_a_teacher_and_inherits_their_terms(datasets, tmp_path):
    overrides = ["train.steps=1", "train.batch_size=2", "train.crop_size=64", "runtime.validation_count=0"]
    overrides += ["train.initial_model=fast", "train.teacher=fast", 'train.frozen_modules=["backbone"]']
    result = train_model(load_config("fast", overrides, datasets), tmp_path)
    base, trained = (load_network_and_card(path)[0] for path in (CrowdCounter().model_path, result.model_path))
    assert torch.equal(base.backbone.model.conv_stem.weight, trained.backbone.model.conv_stem.weight)
    assert "non-commercial" in result.card.terms.lower()
    assert "train/features" in EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()["scalars"]


def test_calibrate_rewrites_the_interval_and_not_the_counts(datasets, tmp_path, run_cli):
    output_path = tmp_path / "calibrated.onnx"
    assert run_cli("calibrate", "fast", "--data", datasets[0], "--output", output_path).exit_status == 0
    base, calibrated = CrowdCounter(), CrowdCounter(output_path)
    assert calibrated.card.interval.image_count == 1
    image_path = datasets[0] / "test" / "1.png"
    assert calibrated.count_image(image_path).count == base.count_image(image_path).count
    assert run_cli("calibrate", "fast", "--data", datasets[0], "--output", output_path).exit_status == 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stpes=5", "unknown key 'stpes'; did you mean 'steps'"),
        ("train.steps=many", "train.steps: Input should be a valid integer"),
        ("train.steps", "expected KEY=VALUE"),
        ("train.crop_size=100", "must be a multiple of 32"),
        ("network.backbone=mobilenet9", "'mobilenet9' is not a timm model"),
        ("train.initial_model=fast", "remove the [network] keys that differ"),
    ],
)
def test_invalid_setting_is_a_usage_error(datasets, tmp_path, run_cli, override, message):
    result = run_cli(*build_train_command(datasets, tmp_path, override)[3:])
    assert result.exit_status == 2
    assert message in result.stderr


def test_a_dataset_may_be_scored_without_fitting_the_interval(datasets, tmp_path):
    config = load_config("fast", TINY_OVERRIDES, datasets)
    assert train_model(config, tmp_path).card.interval.image_count == 2
    entries = [config.datasets[0], config.datasets[1].model_copy(update={"fits_interval": False})]
    card = train_model(config.model_copy(update={"datasets": entries}), tmp_path).card  # resumes the finished run
    assert (card.interval.image_count, card.interval.description) == (1, "validation images of dark")
    assert list(card.scores) == ["dark val", "light val"]
