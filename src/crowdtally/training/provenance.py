"""The card of a trained model, before calibration."""

import os
import platform
import subprocess
from pathlib import Path

import torch

from crowdtally.inference.interval import DEFAULT_CALIBRATION
from crowdtally.models.card import ModelCard, Provenance, TrainingDataset
from crowdtally.models.model_file import read_card
from crowdtally.models.registry import resolve_model_path
from crowdtally.networks.network import CrowdNetwork
from crowdtally.training.config import TrainingConfig
from crowdtally.training.data.sets import TrainingSet, list_domain_names
from crowdtally.training.optimization import Schedule

COMMIT_VARIABLE = "CROWDTALLY_COMMIT"  # names the commit where the source runs without its repository


def find_source_commit() -> str | None:
    repository = Path(__file__).parents[3]
    if COMMIT_VARIABLE in os.environ or not (repository / ".git").exists():
        return os.environ.get(COMMIT_VARIABLE)
    command = ["git", "-C", str(repository), "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None
    except OSError:
        return None


def describe_hardware(device: torch.device, process_count: int) -> str:
    if device.type == "cuda":
        return f"{process_count} x {torch.cuda.get_device_name(device)}"
    return f"{process_count * torch.get_num_threads()} CPU threads ({platform.machine()})"


def describe_config(config: TrainingConfig) -> dict[str, object]:
    """Return the config without the directories of this machine: a model file is made to be shared."""
    tables = config.model_dump(mode="json", exclude={"data_root", "network", "input"})
    paths = [(entry, "path") for entry in tables["datasets"]]
    for table, key in [
        *paths,
        (tables["train"], "teacher"),
        (tables["train"], "initial_model"),
        (tables["domains"], "kmeans_model"),
    ]:
        if table[key] and Path(table[key]).is_absolute():
            table[key] = Path(table[key]).name
    return tables


def build_card(
    config: TrainingConfig, network: CrowdNetwork, training_sets: list[TrainingSet], schedule: Schedule, hardware: str
) -> ModelCard:
    """A model inherits the terms of its initial weights and of its teacher."""
    parents = [
        read_card(resolve_model_path(name)) for name in (config.train.initial_model, config.train.teacher) if name
    ]
    datasets = [
        TrainingDataset(name=entry.name, image_count=len(entry.train_samples), terms=entry.terms)
        for entry in training_sets
    ]
    names = {dataset.name for dataset in datasets}
    inherited = {entry.name: entry for card in parents for entry in card.provenance.datasets if entry.name not in names}
    return ModelCard(
        name=config.name,
        subject=config.subject,
        terms=" ".join(dict.fromkeys(filter(None, [config.terms, *(card.terms for card in parents)]))),
        network=network.config.model_dump(mode="json"),
        domain_names=list_domain_names(training_sets) if config.domains.classes == "dataset" else [],
        layout=network.layout,
        input=config.input if network.layout.has_head_size else config.input.model_copy(update={"auto_scale": None}),
        interval=DEFAULT_CALIBRATION,
        provenance=Provenance(
            datasets=[*datasets, *inherited.values()],
            config=describe_config(config),
            commit=find_source_commit(),
            hardware=hardware,
            step_count=schedule.step,
            training_seconds=round(schedule.elapsed_seconds, 1),
            parent_models=list(dict.fromkeys(card.name for card in parents)),
        ),
    )
