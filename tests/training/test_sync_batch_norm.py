"""The conversion that a run on several GPUs applies. Without a process group, its layers also run on a CPU."""

import copy

import pytest
import torch

from crowdtally.models.registry import resolve_model_path
from crowdtally.networks.loading import load_network_and_card
from crowdtally.training import loop, step
from crowdtally.training.config_loading import load_config
from crowdtally.training.data.batches import BatchSource
from crowdtally.training.data.crops import CropPlanner, prepare_source_images
from crowdtally.training.data.sets import load_training_sets
from crowdtally.training.run import build_supervisor, create_schedule, launch_fabric
from tests.ablation.helpers import TINY_OVERRIDES, write_dataset


@pytest.mark.parametrize("freeze_after", ["0", "none"])
def test_the_converted_shipped_network_counts_and_trains_as_the_original(tmp_path, monkeypatch, freeze_after):
    shipped = load_network_and_card(resolve_model_path("fast"))[0]
    overrides = [*TINY_OVERRIDES, "train.optimizer=adamw", f"train.freeze_batch_norm_after={freeze_after}"]
    overrides += ["domains.classes=random", "domains.class_count=4"]  # the shipped classifier's 10 logits
    config = load_config("fast", overrides, [write_dataset(tmp_path / "data", {"": 3})])
    training_sets = load_training_sets(config)
    batch = next(
        BatchSource(
            CropPlanner(prepare_source_images(training_sets, config), config), shipped.layout, torch.device("cpu")
        ).iterate_batches(0)
    )

    def train_copy(is_converted):
        monkeypatch.setattr(step, "uses_several_gpus", lambda _: is_converted)
        network, schedule = copy.deepcopy(shipped), create_schedule(config, 3)
        supervisor = build_supervisor(config, training_sets, schedule)
        trainer = loop.Trainer(launch_fabric(config), config, network, None, supervisor, schedule, tmp_path)
        assert {isinstance(norm, torch.nn.SyncBatchNorm) for norm in trainer.updater.batch_norms} == {is_converted}
        maps = network.eval()(batch.images).maps
        network.train()
        trainer.updater.take_step(batch, schedule)
        return maps, trainer.modules.state_dict(), trainer.updater.optimizer.state_dict()["state"]

    converted, original = train_copy(True), train_copy(False)
    torch.testing.assert_close(converted[0], shipped(batch.images).maps, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(converted, original, rtol=0, atol=0)
    is_frozen = torch.equal(
        converted[1]["average.backbone.model.bn1.running_mean"], shipped.backbone.model.bn1.running_mean
    )
    assert is_frozen == (freeze_after == "0")
