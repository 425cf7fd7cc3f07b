"""Short training runs on subsets of one image list, which is decoded once."""

import copy
import time
from collections.abc import Callable, Collection, Sequence

import torch
from lightning_fabric import Fabric

from crowdtally.datasets.sample import Sample
from crowdtally.networks.loading import get_stored_state
from crowdtally.networks.network import CrowdNetwork
from crowdtally.training.config import TrainingConfig
from crowdtally.training.data.batches import BatchSource
from crowdtally.training.data.crops import CropPlanner, prepare_source_image
from crowdtally.training.optimization import Schedule
from crowdtally.training.step import WeightUpdater


class SubsetTrainer:
    """Each run takes the next batches of one stream of crops, so no crop is used twice."""

    def __init__(
        self, samples: list[Sample], config: TrainingConfig, network: CrowdNetwork, device: torch.device
    ) -> None:
        self.config = config
        self.fabric = Fabric(accelerator=device.type, devices=[device.index] if device.type == "cuda" else 1)
        self.images = [prepare_source_image(sample, config) for sample in samples]
        self.source = BatchSource(CropPlanner(self.images, config), network.layout, device)
        self.step_count, self.training_seconds = 0, 0.0

    def train_network(
        self,
        initial_network: CrowdNetwork,
        held_out_indices: Collection[int],
        schedule: Schedule,
        report_progress: Callable[[float], None],
    ) -> CrowdNetwork:
        """Return a trained copy of `initial_network`. No crop comes from the images of `held_out_indices`."""
        start_time = time.monotonic()
        images = [
            image._replace(sampling_weight=0) if index in held_out_indices else image
            for index, image in enumerate(self.images)
        ]
        planner, network = CropPlanner(images, self.config), copy.deepcopy(initial_network)
        updater = WeightUpdater(self.fabric, self.config, network)
        while schedule.progress < 1:
            updater.take_step(self.source.render_batch(planner[self.step_count + schedule.step]), schedule)
            schedule.record_step(time.monotonic() - start_time, is_startup=schedule.step == 0)
            report_progress(schedule.progress)
        self.step_count += schedule.step
        self.training_seconds += time.monotonic() - start_time
        for trained, initial in zip(updater.average.network.parameters(), network.parameters(), strict=True):
            trained.requires_grad = initial.requires_grad
        return updater.average.network


def average_networks(networks: Sequence[CrowdNetwork]) -> CrowdNetwork:
    """Return a network with the mean weights of `networks`, which were trained from the same initial weights."""
    average, states = copy.deepcopy(networks[0]), [get_stored_state(network) for network in networks]
    for name, tensor in get_stored_state(average).items():
        tensor.copy_(torch.stack([state[name] for state in states]).mean(0))
    return average
