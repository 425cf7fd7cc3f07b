"""Trains the fold models and the final model, before a deadline.

Each fold model trains from the base weights, without one contiguous block of the images: neighbouring frames of a
video are nearly equal, so interleaved folds would understate the error. The mean of the fold models then trains on
all images.
"""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from crowdtally.datasets.sample import Sample
from crowdtally.datasets.splits import split_folds
from crowdtally.finetuning.baseline import count_samples
from crowdtally.finetuning.model_files import ModelWriter
from crowdtally.finetuning.trainer import SubsetTrainer, average_networks
from crowdtally.inference.counter import CrowdCounter
from crowdtally.inference.result import CountResult
from crowdtally.models.card import ModelCard
from crowdtally.networks.network import CrowdNetwork
from crowdtally.training.optimization import Schedule

MIN_STEP_COUNT = 50  # per run, even past the deadline
MIN_RUN_SECONDS = 1e-3  # a Schedule needs a positive time budget


@dataclass
class CrossValidation:
    trainer: SubsetTrainer
    writer: ModelWriter
    fold_count: int  # 0: only the final run
    step_limit: int  # per run
    deadline: float  # of time.monotonic()
    report_progress: Callable[[float], None]
    finished_run_count: int = 0

    def train_next_network(
        self, network: CrowdNetwork, held_out_indices: Collection[int], reserved_seconds: float
    ) -> CrowdNetwork:
        """Each run has an equal share of the time that is left after `reserved_seconds`."""
        run_count = self.fold_count + 1
        run_seconds = (self.deadline - time.monotonic() - reserved_seconds) / (run_count - self.finished_run_count)
        trained = self.trainer.train_network(
            network,
            held_out_indices,
            Schedule(self.step_limit, max(run_seconds, MIN_RUN_SECONDS), MIN_STEP_COUNT),
            lambda progress: self.report_progress((self.finished_run_count + progress) / run_count),
        )
        self.finished_run_count += 1
        return trained

    def train_folds(
        self,
        network: CrowdNetwork,
        card: ModelCard,
        samples: Sequence[Sample],
        scored_samples: Collection[Sample],
        seconds_per_image: float,
        fold_path: Path,
    ) -> tuple[CrowdNetwork, dict[Sample, CountResult]]:
        """Return the mean of the fold models, and the held-out count of each of `scored_samples`.

        `samples` are in the trainer's order. Each fold model is written to `fold_path`, and counts as a user's would.
        """
        if not self.fold_count:
            return network, {}
        networks: list[CrowdNetwork] = []
        results: dict[Sample, CountResult] = {}
        first_index = 0
        for _, held_out in split_folds(samples, self.fold_count):
            held_out_indices = range(first_index, first_index := first_index + len(held_out))
            scoring_seconds = seconds_per_image * (len(scored_samples) - len(results))
            networks.append(self.train_next_network(network, held_out_indices, scoring_seconds))
            self.writer.write_model(networks[-1], card, fold_path)
            counter = CrowdCounter(fold_path, device=str(self.trainer.source.device))
            results |= count_samples(counter, [sample for sample in held_out if sample in scored_samples])
        return average_networks(networks), results
