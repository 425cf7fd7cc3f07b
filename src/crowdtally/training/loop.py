"""The training loop. Lightning Fabric runs it on a CPU, one GPU, or several GPUs or machines."""

import dataclasses
import math
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric
from torch import Tensor, nn

from crowdtally.errors import CrowdtallyError
from crowdtally.networks.network import CrowdNetwork
from crowdtally.training.checkpoints import CHECKPOINT_NAME, restore_checkpoint, save_checkpoint
from crowdtally.training.config import TrainingConfig
from crowdtally.training.data.batches import BatchSource
from crowdtally.training.domains.labels import DomainSupervisor
from crowdtally.training.optimization import Schedule, compute_learning_rate
from crowdtally.training.reporting import Reporter
from crowdtally.training.step import WeightUpdater

MAX_WEIGHT = 1e4  # a larger weight means divergence, even while batch norm keeps the loss finite
STARTUP_STEP_COUNT = 2  # steps that include compilation and kernel selection

Validator = Callable[[CrowdNetwork], dict[str, dict[str, float]]]


class Trainer:
    """The state of a run on one process."""

    def __init__(
        self,
        fabric: Fabric,
        config: TrainingConfig,
        network: CrowdNetwork,
        teacher: CrowdNetwork | None,
        supervisor: DomainSupervisor,
        schedule: Schedule,
        output_directory: Path,
    ) -> None:
        self.fabric, self.config, self.schedule = fabric, config, schedule
        self.output_directory, self.checkpoint_path = output_directory, output_directory / CHECKPOINT_NAME
        self.supervisor = supervisor.to(fabric.device)
        self.updater = updater = WeightUpdater(fabric, config, network, teacher, supervisor)
        self.modules = nn.ModuleDict(
            {"student": updater.student, "average": updater.average.network, "labels": supervisor}
        )
        if schedule.step:
            restore_checkpoint(self.checkpoint_path, self.modules, updater.optimizer)
        self.checkpoint_step = schedule.step
        self.timings: defaultdict[str, list[float]] = defaultdict(list)

    def reduce_sum(self, tensor: Tensor) -> Tensor:
        total = self.fabric.all_reduce(tensor.clone(), reduce_op="sum")
        assert isinstance(total, Tensor)
        return total

    def read_clock(self) -> float:
        """Return the time once the device has finished its queued work."""
        if self.fabric.device.type == "cuda":
            torch.cuda.synchronize()
        return time.monotonic()

    def check_divergence(self, loss: float) -> None:
        largest_weight = float(nn.utils.get_total_norm(self.updater.parameters, math.inf).detach())
        if not (math.isfinite(loss) and largest_weight < MAX_WEIGHT):
            raise CrowdtallyError(
                f"training diverged by step {self.schedule.step}: the loss is {loss:.3g} and the largest weight is "
                f"{largest_weight:.3g}. Lower train.learning_rate (now {self.config.train.learning_rate:g}). "
                f"{self.checkpoint_path} contains the last valid state, of step {self.checkpoint_step}"
            )

    def write_checkpoint(self, identity: dict[str, Any]) -> None:
        self.supervisor.synchronize(self.reduce_sum)
        if self.fabric.is_global_zero:
            metadata = identity | {"schedule": dataclasses.asdict(self.schedule)}
            save_checkpoint(self.checkpoint_path, self.modules, self.updater.optimizer, metadata)
        self.checkpoint_step = self.schedule.step

    def run(self, source: BatchSource, start_time: float, identity: dict[str, Any], validate: Validator) -> None:
        """Train until the schedule ends. `start_time` is when this process's share of the time budget began."""
        schedule, runtime = self.schedule, self.config.runtime
        first_step, start_time = schedule.step, start_time - schedule.elapsed_seconds
        batches, checkpoint_seconds = source.iterate_batches(first_step), schedule.elapsed_seconds
        recent_losses: list[dict[str, Tensor]] = []
        if not first_step:
            self.write_checkpoint(identity)
        reporter = Reporter(self.output_directory, first_step) if self.fabric.is_global_zero else None
        try:
            while schedule.progress < 1:
                is_startup = schedule.step - first_step < STARTUP_STEP_COUNT
                is_timed = not is_startup and (not recent_losses or self.fabric.device.type == "cpu")
                read_clock = self.read_clock if is_timed else time.monotonic
                step_start = read_clock()
                batch = next(batches)
                batch_end = read_clock()
                losses, density = self.updater.take_step(batch, schedule)
                recent_losses.append(losses)
                if is_timed:
                    self.timings["data"].append(batch_end - step_start)
                    self.timings["step"].append(read_clock() - step_start)

                validation_index = int(schedule.progress * (runtime.validation_count + 1))
                schedule.record_step(self.fabric.broadcast(time.monotonic() - start_time), is_startup=is_startup)
                self.supervisor.update_labels(schedule.progress, self.reduce_sum)
                is_checkpoint_due = schedule.elapsed_seconds - checkpoint_seconds >= runtime.checkpoint_interval_seconds
                is_checkpoint_due |= schedule.progress >= 1
                is_validation_due = validation_index < int(schedule.progress * (runtime.validation_count + 1))
                if schedule.step % runtime.log_interval_steps and not is_checkpoint_due and not is_validation_due:
                    continue
                means = torch.stack([torch.stack(list(terms.values())) for terms in recent_losses]).mean(0)
                scalars = dict(zip(losses, (self.reduce_sum(means) / self.fabric.world_size).tolist(), strict=True))
                recent_losses.clear()
                self.check_divergence(scalars["loss"])
                if is_checkpoint_due:
                    self.write_checkpoint(identity)
                    checkpoint_seconds = schedule.elapsed_seconds
                if reporter is not None:
                    scalars["learning_rate"] = compute_learning_rate(schedule.progress, self.config.train)
                    reporter.report_losses(schedule, scalars, batch, density)
                    if is_validation_due and schedule.progress < 1:
                        reporter.report_validation(schedule.step, validate(self.updater.average.network))
        finally:
            if reporter is not None:
                reporter.close()
