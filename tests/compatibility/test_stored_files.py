"""Files that users stored must open in every later release. Never regenerate one: add a directory per format.

`v1-extended` has the keys that were added within version 1, as its last release wrote them.
"""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from crowdtally import CrowdCounter, ModelError, load_cameras
from crowdtally.datasets.loading import load_dataset
from crowdtally.export.onnx_file import export_model, replace_card
from crowdtally.models.card import FORMAT_VERSION
from crowdtally.models.model_file import read_card
from crowdtally.networks.loading import load_network_and_card
from crowdtally.scenes.scene import load_scene
from crowdtally.survey.verification.directory import add_patches, estimate_count
from crowdtally.training.checkpoints import CHECKPOINT_NAME, read_checkpoint_metadata
from crowdtally.training.config_loading import load_config
from crowdtally.training.loop import Trainer
from crowdtally.training.run import train_model

V1, V1_EXTENDED, V2 = (Path(__file__).parent / name for name in ("v1", "v1-extended", "v2"))
EXPECTED_COUNT, EXPECTED_INTERVAL = 9.0115, (5.9394, 13.5730)  # of discs/3.png, when the model was written


def test_model_counts_as_it_did_and_its_weights_load(tmp_path):
    export_model(*load_network_and_card(V1 / "model.onnx"), tmp_path / "exported.onnx")
    for path in (V1 / "model.onnx", tmp_path / "exported.onnx"):
        result = CrowdCounter(path).count_image(V1 / "discs/3.png")
        assert (result.count, *result.prediction_interval) == pytest.approx((EXPECTED_COUNT, *EXPECTED_INTERVAL), 1e-3)


@pytest.mark.parametrize(("directory", "version"), [(V1_EXTENDED, 1), (V2, 2)])
def test_model_with_every_input_key_counts_as_it_did(directory, version):
    result = CrowdCounter(directory / "model.onnx").count_image(V1 / "discs/3.png")
    assert (result.count, *result.prediction_interval) == pytest.approx((5.6991, 3.2403, 9.9259), 1e-3)
    assert result.card.format_version == version
    assert load_network_and_card(directory / "model.onnx")[0].config.head_size


def test_rewritten_model_gets_the_current_version(tmp_path):
    path = shutil.copyfile(V1 / "model.onnx", tmp_path / "model.onnx")
    replace_card(path, read_card(path))
    assert read_card(path).format_version == FORMAT_VERSION > read_card(V1 / "model.onnx").format_version


def test_unknown_network_key_asks_for_an_upgrade(tmp_path):
    path, card = shutil.copyfile(V2 / "model.onnx", tmp_path / "model.onnx"), read_card(V2 / "model.onnx")
    replace_card(path, card.model_copy(update={"network": card.network | {"depth": 3}}))
    with pytest.raises(ModelError, match=r"\('depth'\): upgrade crowdtally"):
        load_network_and_card(path)


def test_format_2_checkpoint_resumes_to_the_weights_that_its_release_reached(tmp_path):
    checkpoint_path = shutil.copyfile(V2 / CHECKPOINT_NAME, tmp_path / CHECKPOINT_NAME)
    config_path = Path(__file__).parents[1] / "training/stored/config.toml"
    assert read_checkpoint_metadata(checkpoint_path)["schedule"]["step"] == 2
    train_model(load_config(config_path, ["train.optimizer=muon"], [V1 / "discs"]), tmp_path)
    weights = load_file(checkpoint_path)["student.network.predictors.0.head.branches.0.0.weight"]
    assert weights[0, 0, 1].tolist() == pytest.approx([-0.00645494, 1.00429964, 0.00005481], abs=2e-5)


def test_camera_file_keeps_its_values():
    gate, desk = load_cameras(V1_EXTENDED / "cameras.toml")
    assert (gate.display_source, desk.display_source) == (str(V1_EXTENDED / "gate.mp4"), "webcam:0")
    assert (gate.sample_interval_seconds, gate.freeze_timeout_seconds, gate.trend_window_seconds) == (2, 20, 60)
    assert gate.scene == load_scene(V1 / "scene.toml")


def test_checkpoint_is_restored_whole_and_resumes(tmp_path, monkeypatch):
    shutil.copy(V1 / CHECKPOINT_NAME, tmp_path)
    run_loop = Trainer.run

    def save_restored_state(trainer, source, start_time, identity, validate):
        trainer.write_checkpoint(identity)
        assert trainer.schedule.step == 2
        expected = load_file(V1 / CHECKPOINT_NAME)
        for key in [key for key in expected if key.endswith(".momentum")]:  # format 2 has timm's names for Muon
            expected[f"{key}_buffer"] = expected.pop(key)
            del expected[key.replace("momentum", "step")]
        torch.testing.assert_close(load_file(tmp_path / CHECKPOINT_NAME), expected, rtol=0, atol=0)
        run_loop(trainer, source, start_time, identity, validate)

    monkeypatch.setattr(Trainer, "run", save_restored_state)
    assert train_model(load_config(V1 / "config.toml", [], [V1 / "discs"]), tmp_path).summary["step_count"] == 40


def test_scene_keeps_its_values():
    scene = load_scene(V1 / "scene.toml")
    assert [(zone.name, zone.area_m2) for zone in scene.zones] == [("gate", None), ("stairs", 12)]
    assert (scene.ground_plane.camera_height_m, scene.ground_plane.head_height_m) == (11.7, 1.6)
    assert [area.name for area in scene.ignored_areas] == ["poster"]


def test_label_checksums_still_tell_corrected_images_from_model_labelled_ones(tmp_path):
    shutil.copytree(V1 / "discs", tmp_path / "discs", ignore=shutil.ignore_patterns("*.txt"))
    labels_path = Path(shutil.copy(V1 / "model-labelled.csv", tmp_path))
    assert [len(sample.points) for sample in load_dataset(labels_path).read_split("all")] == [2, 4, 6, 9]
    labels_path.write_text(labels_path.read_text().replace("0.png,33.0", "0.png,35.0"))
    assert [sample.image_path.name for sample in load_dataset(labels_path).read_split("all")] == ["0.png"]


def test_check_keeps_its_estimate_and_takes_more_patches(tmp_path):
    for name in ("check", "discs"):
        shutil.copytree(V1 / name, tmp_path / name)
    assert add_patches(tmp_path / "check", 6).patch_count == 6
    assert (tmp_path / "check/patches.csv").read_text().endswith("6,discs/3.png,73,0,96,35,\n")
    estimate = estimate_count(tmp_path / "check", report_path=tmp_path / "statement.html")
    assert estimate.count == pytest.approx(3 * 17.9886 / (2.1367 + 2.1429 + 2.0912 + 1.8187), 1e-4)
    assert (estimate.patch_count, estimate.uncountable_patches) == (4, (3,))
