"""Decides whether a checkpoint belongs to a run, and with which settings it continues."""

import hashlib
import json
import logging
from pathlib import Path
from typing import Any

from crowdtally.errors import UsageError
from crowdtally.settings import Settings
from crowdtally.training.checkpoints import read_checkpoint_metadata
from crowdtally.training.config import TrainingConfig
from crowdtally.training.data.sets import TrainingSet
from crowdtally.training.optimization import Schedule

RESUMABLE_KEYS = {"runtime", "data_root", "input", "name", "subject", "terms"}  # may change when a run resumes

logger = logging.getLogger(__name__)


def reset_newer_settings(config: TrainingConfig, checkpoint_path: Path) -> TrainingConfig:
    """Return `config` with the default of each key that was added after the checkpoint was written.

    A new key's default is the earlier behaviour, so the run is unchanged even if a shipped config sets the key.
    """
    stored_config, tables = read_checkpoint_metadata(checkpoint_path)["config"], {}
    for name, table in config:
        if name in RESUMABLE_KEYS or not isinstance(table, Settings):
            continue
        defaults = {
            key: default
            for key, field in type(table).model_fields.items()
            if key not in stored_config.get(name, {})
            and getattr(table, key) != (default := field.get_default(call_default_factory=True))
        }
        for key, default in defaults.items():
            logger.warning(
                "warning: %s predates %s.%s, so the run continues with %s", checkpoint_path, name, key, default
            )
        tables[name] = table.model_copy(update=defaults)
    return config.model_copy(update=tables)


def describe_run(config: TrainingConfig, training_sets: list[TrainingSet]) -> dict[str, Any]:
    """Return what must be equal for a checkpoint to belong to this run."""
    digest = hashlib.sha256()
    for sample in (sample for entry in training_sets for sample in entry.train_samples):
        digest.update(sample.points.tobytes() + b"\n")
    return {"config": config.model_dump(mode="json"), "training_labels": digest.hexdigest()}


def read_schedule(checkpoint_path: Path, identity: dict[str, Any]) -> Schedule:
    metadata = read_checkpoint_metadata(checkpoint_path)
    # Validation fills in the keys that were added since the checkpoint was written.
    stored_config = TrainingConfig.model_validate(metadata["config"]).model_dump(mode="json")
    for tables in (stored_config, current_config := json.loads(json.dumps(identity["config"]))):
        for entry in tables["datasets"]:
            del entry["path"]  # data may move; its labels identify it
            del entry["fits_interval"]  # it affects only the export
    changed = [
        f"[{key}]" for key, value in current_config.items() if key not in RESUMABLE_KEYS and stored_config[key] != value
    ]
    if metadata["training_labels"] != identity["training_labels"]:
        changed.append("training labels")
    if changed:
        raise UsageError(f"{checkpoint_path} belongs to a run with other {', '.join(changed)}: choose another --output")
    return Schedule(**metadata["schedule"])
