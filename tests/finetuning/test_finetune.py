import json
import shutil
import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from crowdtally import CrowdCounter
from crowdtally.datasets.loading import load_dataset
from crowdtally.errors import CrowdtallyError
from crowdtally.evaluation.evaluate import Evaluation, ImageScore
from crowdtally.finetuning import run
from crowdtally.finetuning.adaptation import fix_modulation
from crowdtally.finetuning.report import has_better_localization
from crowdtally.finetuning.run import finetune_model
from crowdtally.finetuning.scale import build_fixed_policy
from crowdtally.finetuning.synthetic import write_pellet_dataset
from crowdtally.finetuning.trainer import SubsetTrainer
from crowdtally.images.decoding import load_image
from crowdtally.inference.scale import select_initial_scale
from crowdtally.models.card import InputPolicy
from crowdtally.models.model_file import read_card
from crowdtally.models.registry import resolve_model_path
from crowdtally.networks.loading import load_network_and_card
from crowdtally.training.data.batches import BatchSource
from tests.models.helpers import export_random_model

UNLIMITED_SECONDS = 3600  # the step limit ends each run, so the speed of the machine has no effect


@pytest.fixture(scope="module")
def pellets(tmp_path_factory):
    return write_pellet_dataset(tmp_path_factory.mktemp("data") / "pellets", 10, 6, (192, 128))


@pytest.fixture(scope="module")
def base_path(tmp_path_factory, pellets):
    images = np.stack([load_image(path) for path in sorted(pellets.glob("train/*.jpg"))])
    path = tmp_path_factory.mktemp("models") / "base.onnx"
    return export_random_model(path, images, backbone="test_resnet", backbone_stride=8)


@pytest.fixture
def limit_steps(monkeypatch):
    monkeypatch.setattr("crowdtally.finetuning.recipe.CROP_SIZE", 96)
    return lambda step_count: monkeypatch.setattr(run, "compute_step_limit", lambda *_: step_count)


def copy_images(pellets, directory, image_count):
    directory.mkdir()
    for path in sorted(pellets.glob("train/*"))[: 2 * image_count]:
        shutil.copy(path, directory)
    return directory


def test_command_learns_a_new_subject_without_reading_test_labels(pellets, base_path, tmp_path, run_cli, limit_steps):
    limit_steps(120)
    data_path = shutil.copytree(pellets, tmp_path / "pellets")
    for path in data_path.glob("test/*.txt"):
        path.write_bytes(b"\xff not a label")
    output_path = tmp_path / "tray.onnx"
    options = ("--model", base_path, "--subject", "pellets", "--time-budget", UNLIMITED_SECONDS, "--json")
    result = run_cli("finetune", data_path, "--output", output_path, *options)
    assert result.exit_status == 0, result.stderr
    report = json.loads(result.stdout)
    assert (report["image_count"], report["held_out_image_count"], report["recalibrated"]) == (10, 10, True)
    assert report["after"]["mae"] < 0.5 * report["before"]["mae"]

    before, after = (
        json.loads(run_cli("evaluate", pellets, "--model", path, "--json").stdout) for path in (base_path, output_path)
    )
    assert after["mae"] < 0.5 * before["mae"]
    assert " pellets (90% interval" in run_cli("count", pellets / "test/tray-010.jpg", "--model", output_path).stdout
    card = read_card(output_path)
    assert (card.name, card.interval.image_count, card.provenance.parent_models) == ("tray", 10, ["random"])
    assert str(tmp_path) not in card.model_dump_json()


def test_no_fold_model_trains_on_its_held_out_images(pellets, base_path, tmp_path, limit_steps, monkeypatch):
    limit_steps(8)
    runs, train_network, render_batch = [], SubsetTrainer.train_network, BatchSource.render_batch

    def record_run(trainer, network, held_out_indices, *arguments):
        runs.append((set(held_out_indices), set()))
        return train_network(trainer, network, held_out_indices, *arguments)

    def record_batch(source, plan):
        runs[-1][1].update(patch.image_index for patch in plan.patches)
        return render_batch(source, plan)

    monkeypatch.setattr(BatchSource, "render_batch", record_batch)
    monkeypatch.setattr(SubsetTrainer, "train_network", record_run)
    finetune_model(
        pellets, tmp_path / "x.onnx", model=base_path, keep_worse=True, time_budget_seconds=UNLIMITED_SECONDS
    )
    assert sorted(index for held_out, _ in runs for index in held_out) == list(range(10))
    assert all(trained and not held_out & trained for held_out, trained in runs)
    assert runs[-1][0] == set()


@pytest.fixture
def overcount(monkeypatch):
    """Replace training with a change that adds thousands to every count."""

    def raise_density(trainer, network, *_):
        with torch.no_grad():
            network.predictors[0].density.bias.fill_(20)
        return network

    monkeypatch.setattr(SubsetTrainer, "train_network", raise_density)


def test_worse_weights_are_replaced_by_those_of_the_base_model(pellets, base_path, tmp_path, overcount):
    result = finetune_model(pellets, tmp_path / "x.onnx", model=base_path)
    assert (result.is_improved, result.is_finetuned) == (False, False)
    assert "did not help" in result.format_summary()
    image_path = pellets / "test/tray-010.jpg"
    counts = [CrowdCounter(path).count_image(image_path).count for path in (base_path, result.model_path)]
    assert counts[0] == counts[1]


def test_worse_weights_for_a_new_subject_write_no_file(pellets, base_path, tmp_path, overcount):
    with pytest.raises(CrowdtallyError, match="did not help"):
        finetune_model(pellets, tmp_path / "x.onnx", model=base_path, subject="pellets")
    assert list(tmp_path.iterdir()) == []


def test_a_final_model_that_cannot_count_is_refused_or_flagged(pellets, base_path, tmp_path, overcount):
    data_path = copy_images(pellets, tmp_path / "data", 1)  # no fold model is scored
    with pytest.raises(CrowdtallyError, match=r"not written, because the model is unreliable.* on training images"):
        finetune_model(data_path, tmp_path / "x.onnx", model=base_path)
    assert not (tmp_path / "x.onnx").exists()
    result = finetune_model(data_path, tmp_path / "x.onnx", model=base_path, keep_worse=True)
    assert "Warning: the model is unreliable" in result.format_summary()
    assert "unreliable" in result.to_dict()["warnings"][0]


def test_an_expired_time_budget_still_gives_every_run_its_minimum_steps(pellets, base_path, tmp_path, monkeypatch):
    monkeypatch.setattr("crowdtally.finetuning.recipe.CROP_SIZE", 32)
    data_path = copy_images(pellets, tmp_path / "data", 2)
    result = finetune_model(
        data_path, tmp_path / "x.onnx", model=base_path, keep_worse=True, start_time=time.monotonic() - 1000
    )
    assert result.step_count == 3 * 50  # two folds and the final model
    assert "--time-budget of 150 s" in result.warnings[-1]


@pytest.mark.parametrize(("image_count", "expected_text"), [(1, "not measured"), (3, "3 held-out images")])
def test_few_images_keep_the_interval_of_the_shipped_model(pellets, tmp_path, limit_steps, image_count, expected_text):
    limit_steps(1)
    data_path = copy_images(pellets, tmp_path / "data", image_count)
    result = finetune_model(data_path, tmp_path / "x.onnx", keep_worse=True)
    base_card = read_card(resolve_model_path("fast"))
    assert (result.card.interval, result.card.terms) == (base_card.interval, base_card.terms)
    assert expected_text in result.format_summary()
    assert "recalibration needs 9" in result.format_summary()


@pytest.mark.parametrize(
    ("options", "expected_cause"),
    [
        (["--output", "model.pt"], "ends in .onnx"),
        (["--output", "existing.onnx"], "--overwrite"),
        (["--output", "existing.onnx", "--model", "existing.onnx", "--overwrite"], "is an input"),
        (["--output", "existing.onnx/x.onnx"], "not a writable directory"),
        (["--output", "x.onnx", "--time-budget", "nan"], "--time-budget"),
        (["--output", "x.onnx", "--subject", " "], "--subject"),
        (["--output", "x.onnx", "--scale", "0"], "--scale"),
    ],
)
def test_invalid_options_are_refused(pellets, tmp_path, monkeypatch, run_cli, options, expected_cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "existing.onnx").write_bytes(b"earlier model")
    result = run_cli("finetune", pellets, *options)
    assert (result.exit_status, expected_cause in result.stderr) == (2, True), result.stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier model"]


def test_a_dataset_of_test_images_alone_is_refused(pellets, tmp_path, run_cli):
    shutil.copytree(pellets / "test", tmp_path / "data/test")
    result = run_cli("finetune", tmp_path / "data", "--output", tmp_path / "x.onnx")
    assert result.exit_status != 0
    assert "never trains a model" in result.stderr


def test_fixed_modulation_is_that_of_the_camera_for_any_input(pellets, base_path):
    network = load_network_and_card(base_path)[0].requires_grad_(False)
    torch.nn.init.normal_(network.isbn.psi.weight)
    sample = load_dataset(pellets).read_split("train")[0]
    pixels = torch.tensor(np.array(load_image(sample.image_path))).permute(2, 0, 1)[None].float()
    expected = network(pixels).modulation
    assert not torch.allclose(network(255 - pixels).modulation, expected)
    fix_modulation(network, [sample], 1.0)
    torch.testing.assert_close(network(255 - pixels).modulation, expected)


@given(st.integers(300, 1000), st.integers(300, 1000), st.floats(0.3, 2), st.sampled_from([1, 2, 4]))
def test_fixed_policy_gives_every_resolution_the_same_input_size(width, height, scale, factor):
    policy = build_fixed_policy(InputPolicy(), (width, height), scale)
    assert factor * select_initial_scale((width * factor, height * factor), policy) == pytest.approx(scale, rel=0.01)


@pytest.mark.parametrize(
    ("errors", "match_count", "expected"),
    [((0, 4, 1, 4), 16, True), ((0, 4, 1, 4), 12, False), ((4, 5, 4, 5), 16, False)],
    ids=["noise and better points", "noise and equal points", "worse counts"],
)
def test_localization_decides_only_a_near_tie(errors, match_count, expected):
    before, after = (
        Evaluation("", [ImageScore(None, 20, 20 + error, (0, 40), 20, {4: matches, 8: matches}) for error in values])
        for values, matches in (((2, 2, 2, 2), 12), (errors, match_count))
    )
    assert has_better_localization(before, after) == expected
