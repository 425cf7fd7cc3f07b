"""Compares the keys of each stored format with the record of its version, in `schemas/`.

To write the records: python -m tests.compatibility.test_schemas
"""

import json
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from crowdtally.models.card import FORMAT_VERSION, ModelCard
from crowdtally.networks.config import NetworkConfig
from crowdtally.scenes.schema import SCENE_VERSION, Scene
from crowdtally.training.checkpoints import CHECKPOINT_VERSION
from crowdtally.training.config import TrainingConfig
from crowdtally.training.optimization import Schedule
from crowdtally.video.cameras import CameraFile

RECORD_DIRECTORY = Path(__file__).parent / "schemas"
# The record's name -> the types in the file, by key prefix.
FORMATS = {
    f"card-{FORMAT_VERSION}": {"": ModelCard, "network": NetworkConfig},
    f"checkpoint-{CHECKPOINT_VERSION}": {"config": TrainingConfig, "schedule": Schedule},
    f"scene-{SCENE_VERSION}": {"": Scene},
    f"cameras-{CameraFile.model_fields['version'].default}": {"": CameraFile},
}
SEPARATELY_RECORDED_KEYS = {"cameras.scene"}
ADVICE = (
    "A stored format changed. Read 'Format versions' in docs/model-file.md and raise the version if it says so, "
    "then run: python -m tests.compatibility.test_schemas"
)


def list_keys(schema, key, definitions):
    """Yield a line with the type, the bounds and the default of `key`, and of each key under it."""
    children = []

    def simplify(node):
        if isinstance(node, list):
            return [simplify(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return simplify(definitions[node["$ref"].rpartition("/")[2]])
        if "properties" in node:
            children.extend(node["properties"].items())
            return {"required": sorted(node.get("required", []))}
        return {name: simplify(value) for name, value in node.items() if name not in ("title", "description")}

    yield f"{key or '(file)'} {json.dumps(simplify(schema), sort_keys=True)}"
    for name, child in children:
        if (child_key := f"{key}.{name}".lstrip(".")) not in SEPARATELY_RECORDED_KEYS:
            yield from list_keys(child, child_key, definitions)


def describe_format(name):
    schemas = {prefix: TypeAdapter(table_type).json_schema() for prefix, table_type in FORMATS[name].items()}
    return sorted(line for key, schema in schemas.items() for line in list_keys(schema, key, schema.get("$defs")))


@pytest.mark.parametrize("name", FORMATS)
def test_schema_equals_the_record_of_its_version(name):
    path = RECORD_DIRECTORY / f"{name}.txt"
    assert describe_format(name) == (path.read_text().splitlines() if path.exists() else []), ADVICE


if __name__ == "__main__":
    for name in FORMATS:
        (RECORD_DIRECTORY / f"{name}.txt").write_text("\n".join(describe_format(name)) + "\n")
