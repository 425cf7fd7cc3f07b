"""What a run shows while it trains: a progress bar or log lines, TensorBoard curves and sample predictions."""

from pathlib import Path

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from torch import Tensor
from torch.nn import functional as F
from torch.utils.tensorboard import SummaryWriter

from crowdtally.training.data.batches import Batch
from crowdtally.training.optimization import Schedule

SAMPLE_COUNT = 4
REPORT_COUNT = 20  # sample predictions per run, and log lines where stderr is not a terminal


def render_samples(images: Tensor, densities: list[Tensor]) -> Tensor:
    """Return (3, H, W) in 0..1: a row per crop, with the crop and then each of its density maps."""
    peaks = torch.stack(densities).amax((0, 2, 3, 4)).clamp(min=1e-3).view(-1, 1, 1, 1)
    maps = [F.interpolate((density / peaks).sqrt(), images.shape[2:]).expand_as(images) for density in densities]
    return torch.cat(list(torch.cat([images / 255, *maps], 3)), 1)


class Reporter:
    def __init__(self, output_directory: Path, first_step: int) -> None:
        self.writer = SummaryWriter(str(output_directory / "tensorboard"), purge_step=first_step + 1)
        self.console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
        self.bar = Progress(*columns, console=self.console, disable=not self.console.is_terminal)
        self.task = self.bar.add_task("", total=1)
        self.report_index = -1
        self.bar.start()

    def report_losses(self, schedule: Schedule, scalars: dict[str, float], batch: Batch, density: Tensor) -> None:
        for name, value in scalars.items():
            self.writer.add_scalar(f"train/{name}", value, schedule.step)
        description = f"step {schedule.step}, loss {scalars['loss']:.4g}, {schedule.elapsed_seconds:.0f} s"
        self.bar.update(self.task, completed=schedule.progress, description=description)
        if (report_index := int(schedule.progress * REPORT_COUNT)) > self.report_index:
            self.report_index = report_index
            densities = [batch.targets.density[:SAMPLE_COUNT], density.detach()[:SAMPLE_COUNT]]
            samples = render_samples(batch.images[:SAMPLE_COUNT], densities)
            self.writer.add_image("crop, target, prediction", F.avg_pool2d(samples, 2), schedule.step)
            if self.bar.disable:
                self.console.print(f"{schedule.progress:4.0%} {description}")

    def report_validation(self, step: int, scores: dict[str, dict[str, float]]) -> None:
        for dataset_name, metrics in scores.items():
            for name, value in metrics.items():
                self.writer.add_scalar(f"{dataset_name}/{name}", value, step)
            self.console.print(f"step {step}: {dataset_name}: MAE {metrics['mae']:.1f}")

    def close(self) -> None:
        if not self.bar.disable:
            self.bar.stop()
        self.writer.close()
