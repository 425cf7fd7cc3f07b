"""Short training runs on subsets of one image list, which is decoded once."""

import copy
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
import torch
from lightning_fabric import Fabric

from crowdtally.datasets.sample import Sample
from crowdtally.networks.loading import get_stored_state
from crowdtally.networks.network import CrowdNetwork
from crowdtally.training.batches import BatchSource
from crowdtally.training.config import DatasetConfig, TrainingConfig
from crowdtally.training.crops import CropPlanner
from crowdtally.training.data import TrainingSet
from crowdtally.training.domain_labels import DomainSupervisor
from crowdtally.training.loop import Trainer
from crowdtally.training.optimization import Schedule


class SubsetTrainer:
    """Each run takes the next batches of one stream of crops, so no two runs see the same crops."""

    def __init__(
        self, samples: list[Sample], config: TrainingConfig, network: CrowdNetwork, device: torch.device
    ) -> None:
        self.config, self.image_count = config, len(samples)
        self.fabric = Fabric(accelerator=device.type, devices=[device.index] if device.type == "cuda" else 1)
        self.planner = CropPlanner([TrainingSet(config.name, "", samples, [], DatasetConfig(path=""))], config)
        self.source = BatchSource(self.planner, network.layout, device)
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
        is_trained = ~np.isin(np.arange(self.image_count), list(held_out_indices))
        self.planner.cumulative_weights = is_trained.cumsum() / is_trained.sum()
        network = copy.deepcopy(initial_network)
        image_classes = torch.zeros(self.image_count, dtype=torch.int64)
        supervisor = DomainSupervisor(self.config.domains, image_classes, network.config.class_count, 1)
        trainer = Trainer(self.fabric, self.config, network, None, supervisor, schedule, Path())  # writes no file
        while schedule.progress < 1:
            trainer.take_step(self.source.render_batch(self.planner[self.step_count + schedule.step]))
            schedule.advance(time.monotonic() - start_time, is_startup=schedule.step == 0)
            report_progress(schedule.progress)
        self.step_count += schedule.step
        self.training_seconds += time.monotonic() - start_time
        for trained, initial in zip(trainer.average.network.parameters(), network.parameters(), strict=True):
            trained.requires_grad = initial.requires_grad
        return trainer.average.network


def average_networks(networks: Sequence[CrowdNetwork]) -> CrowdNetwork:
    """Return a network with the mean weights of `networks`, which were trained from the same initial weights."""
    average, states = copy.deepcopy(networks[0]), [get_stored_state(network) for network in networks]
    for name, tensor in get_stored_state(average).items():
        tensor.copy_(torch.stack([state[name] for state in states]).mean(0))
    return average
