"""A training run, from a config to a calibrated model file."""

import json
import math
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.strategies.ddp import DDPStrategy

from crowdtally.errors import UsageError
from crowdtally.export.calibration import calibrate_model, score_model, select_per_dataset
from crowdtally.export.onnx_file import export_model
from crowdtally.files import OutputGuard, write_atomically
from crowdtally.models.card import ModelCard
from crowdtally.models.registry import check_model_output, resolve_model_path
from crowdtally.networks.loading import load_network_and_card
from crowdtally.networks.network import CrowdNetwork
from crowdtally.training.checkpoints import CHECKPOINT_NAME, read_checkpoint_metadata
from crowdtally.training.config import TrainingConfig
from crowdtally.training.data.batches import BatchSource
from crowdtally.training.data.crops import CropPlanner, prepare_source_images
from crowdtally.training.data.sets import TrainingSet, list_domain_names, load_training_sets
from crowdtally.training.domains.classes import assign_classes
from crowdtally.training.domains.labels import DomainSupervisor
from crowdtally.training.initialization import initialize_network
from crowdtally.training.loop import Trainer
from crowdtally.training.losses.maps import import_custom_loss
from crowdtally.training.optimization import Schedule
from crowdtally.training.provenance import build_card, describe_hardware
from crowdtally.training.resuming import describe_run, read_schedule, reset_newer_settings

MODEL_NAME, SUMMARY_NAME = "model.onnx", "summary.json"
INTERIM_VALIDATION_IMAGES = 30  # per dataset


@dataclass(frozen=True)
class TrainingResult:
    model_path: Path
    card: ModelCard
    summary: dict[str, Any]  # as written to summary.json


def launch_fabric(config: TrainingConfig) -> Fabric:
    runtime = config.runtime
    uses_cuda = runtime.device == "cuda" or (runtime.device == "auto" and torch.cuda.is_available())
    if uses_cuda and torch.cuda.device_count() < runtime.process_count:
        raise UsageError(
            f"the run needs {runtime.process_count} CUDA GPU(s), and {torch.cuda.device_count()} were found"
        )
    world_size = runtime.process_count * runtime.node_count
    if config.train.batch_size % world_size:
        raise UsageError(f"train.batch_size {config.train.batch_size} must be a multiple of the {world_size} processes")
    fabric = Fabric(
        accelerator="cuda" if uses_cuda else "cpu",
        devices=runtime.process_count,
        num_nodes=runtime.node_count,
        strategy=DDPStrategy(find_unused_parameters=True) if world_size > 1 else "auto",
    )
    fabric.launch()
    return fabric


def create_schedule(config: TrainingConfig, image_count: int) -> Schedule:
    train = config.train
    step_limit = train.steps or (math.ceil(train.epochs * image_count / train.batch_size) if train.epochs else None)
    return Schedule(step_limit, train.time_budget_seconds)


def build_supervisor(config: TrainingConfig, training_sets: list[TrainingSet], schedule: Schedule) -> DomainSupervisor:
    domain_names = list_domain_names(training_sets)
    samples = [sample for entry in training_sets for sample in entry.train_samples]
    image_domains = [domain_names.index(entry.domain_name) for entry in training_sets for _ in entry.train_samples]
    crop_side = round(math.sqrt(math.prod(config.train.crop_size)))
    image_classes, class_count = assign_classes(config.domains, samples, image_domains, crop_side, config.train.seed)
    epoch_count = schedule.step_limit * config.train.batch_size / len(samples) if schedule.step_limit else math.inf
    return DomainSupervisor(config.domains, image_classes, class_count, epoch_count)


def summarize_timings(timings: dict[str, list[float]]) -> dict[str, float]:
    if not timings:
        return {}
    step_seconds = statistics.median(timings["step"])
    return {"seconds_per_step": step_seconds, "data_time_share": statistics.median(timings["data"]) / step_seconds}


def train_model(
    config: TrainingConfig,
    output_directory: str | Path,
    training_sets: list[TrainingSet] | None = None,
    *,
    overwrite: bool = False,
) -> TrainingResult | None:
    """Train, or resume the run in `output_directory`, and write its model. Only the first process gets a result.

    `training_sets` replaces the config's datasets, as for a cross-validation fold. `overwrite` allows a new run to
    replace a model or a summary that has no checkpoint beside it.
    """
    start_time, output_directory = time.monotonic(), Path(output_directory)
    import_custom_loss(config.loss.density)  # an invalid import path fails before the data is read
    training_sets = training_sets or load_training_sets(config)
    model_path, checkpoint_path = output_directory / MODEL_NAME, output_directory / CHECKPOINT_NAME
    schedule = create_schedule(config, sum(len(entry.train_samples) for entry in training_sets))
    if checkpoint_path.exists():
        if read_checkpoint_metadata(checkpoint_path)["schedule"]["step"]:
            config = reset_newer_settings(config, checkpoint_path)
            schedule = read_schedule(checkpoint_path, describe_run(config, training_sets))
    else:
        input_paths = [resolve_model_path(name) for name in (config.train.initial_model, config.train.teacher) if name]
        input_paths += [Path(config.data_root, entry.path) for entry in config.datasets]
        guard = OutputGuard(input_paths, overwrite=overwrite)
        check_model_output(model_path, guard)
        guard.check_path(output_directory / SUMMARY_NAME)

    teacher = load_network_and_card(resolve_model_path(config.train.teacher))[0] if config.train.teacher else None
    network = initialize_network(config, training_sets, teacher, is_resumed=schedule.step > 0)
    supervisor = build_supervisor(config, training_sets, schedule)
    fabric = launch_fabric(config)
    trainer = Trainer(fabric, config, network, teacher, supervisor, schedule, output_directory)
    hardware, device = describe_hardware(fabric.device, fabric.world_size), str(fabric.device)
    validation_sets = {entry.name: entry.validation_samples for entry in training_sets if entry.validation_samples}

    def validate_network(average: CrowdNetwork) -> dict[str, dict[str, float]]:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / MODEL_NAME
            export_model(average, build_card(config, average, training_sets, schedule, hardware), path)
            return score_model(path, select_per_dataset(validation_sets, INTERIM_VALIDATION_IMAGES), device)

    if schedule.progress < 1:
        planner = CropPlanner(
            prepare_source_images(training_sets, config), config, fabric.global_rank, fabric.world_size
        )
        source = BatchSource(planner, network.layout, fabric.device)
        trainer.run(source, start_time, describe_run(config, training_sets), validate_network)
    if not fabric.is_global_zero:
        return None
    with write_atomically(model_path) as path:
        export_model(
            trainer.updater.average.network, build_card(config, network, training_sets, schedule, hardware), path
        )
        validation_sets = select_per_dataset(validation_sets, config.runtime.max_validation_images)
        quantization_sets = (
            {entry.name: entry.train_samples for entry in training_sets} if config.runtime.quantize else None
        )
        unfitted_names = {entry.name for entry in training_sets if not entry.config.fits_interval}
        card = calibrate_model(path, validation_sets, device, quantization_sets, unfitted_names)
    summary = {"step_count": schedule.step, "training_seconds": schedule.elapsed_seconds, "hardware": hardware}
    summary |= summarize_timings(trainer.timings) | {"scores": card.scores}
    with write_atomically(output_directory / SUMMARY_NAME) as path:
        path.write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    return TrainingResult(model_path, card, summary)
