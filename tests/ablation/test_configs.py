"""Sweeps of every shipped config and every row of every preset, on a tiny backbone."""

import numpy as np
import pytest
import torch
from PIL import Image

from crowdtally.ablation.planning import load_row_config
from crowdtally.ablation.preset import PRESET_DIRECTORY, list_preset_names, load_preset, resolve_preset_path
from crowdtally.export.onnx_file import export_model
from crowdtally.inference.counter import CrowdCounter
from crowdtally.networks.loading import load_network_and_card
from crowdtally.networks.network import InferenceNetwork
from crowdtally.runtimes.protocol import pad_tile
from crowdtally.training.config_loading import list_config_names, load_config
from crowdtally.training.data.batches import BatchSource
from crowdtally.training.data.crops import CropPlanner, prepare_source_images
from crowdtally.training.data.sets import load_training_sets
from crowdtally.training.initialization import initialize_network
from crowdtally.training.run import build_supervisor, create_schedule, launch_fabric, train_model
from crowdtally.training.step import WeightUpdater
from tests.ablation.helpers import TINY_OVERRIDES
from tests.inference.helpers import draw_noise

TINY_VIT = ["network.vit=test_vit", "network.vit_window=64"]


def collect_distinct_rows():
    rows = {}
    for preset_name in list_preset_names():
        for row in load_preset(resolve_preset_path(preset_name)).rows:
            rows.setdefault((row.config, *row.overrides), pytest.param(row, id=f"{preset_name}/{row.name}"))
    return list(rows.values())


@pytest.mark.parametrize(
    ("config_name", "overrides"), [*((name, []) for name in list_config_names()), ("fast", TINY_VIT)]
)
def test_a_model_file_survives_reexport_and_matches_torch_at_any_size(config_name, overrides, dataset_paths, tmp_path):
    overrides = [*TINY_OVERRIDES, *overrides]
    model_path = train_model(load_config(config_name, overrides, dataset_paths), tmp_path).model_path
    network, card = load_network_and_card(model_path)
    export_model(network, card, tmp_path / "again.onnx")
    counter, reexported = CrowdCounter(model_path), CrowdCounter(tmp_path / "again.onnx")
    for height, width in [(7, 9), (33, 201), (150, 72)]:
        image = Image.fromarray(draw_noise(width, height))
        assert reexported.count_image(image).count == counter.count_image(image).count > 0
        pixels = torch.from_numpy(np.array(pad_tile(image, card.layout.size_multiple)))[None]
        actual = counter.runtime.run_network(image, is_concurrent=False)
        for name, expected in InferenceNetwork(network)(pixels).items():
            np.testing.assert_allclose(actual[name], expected[0, 0].detach(), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("row", collect_distinct_rows())
def test_every_row_takes_a_training_step(row, dataset_paths, base_model_path):
    load_row_config(row, PRESET_DIRECTORY, [])  # valid at full size too
    overrides = [*row.overrides, *TINY_OVERRIDES, f"domains.kmeans_model={base_model_path}"]
    config = load_config(row.config, overrides, dataset_paths)
    training_sets, schedule = load_training_sets(config), create_schedule(config, 1)
    network = initialize_network(config, training_sets, None, is_resumed=False)
    supervisor = build_supervisor(config, training_sets, schedule)
    updater = WeightUpdater(launch_fabric(config), config, network, supervisor=supervisor)
    source = BatchSource(
        CropPlanner(prepare_source_images(training_sets, config), config), network.layout, torch.device("cpu")
    )
    first_weight = next(network.backbone.parameters())
    initial_weight = first_weight.detach().clone()
    losses, _ = updater.take_step(next(source.iterate_batches(0)), schedule)
    assert all(loss.isfinite() for loss in losses.values())
    assert not torch.equal(first_weight, initial_weight)
    assert all(parameter.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("preset_name", list_preset_names())
def test_the_rows_of_a_preset_differ(preset_name):
    rows = load_preset(resolve_preset_path(preset_name)).rows
    settings = {
        (load_row_config(row, PRESET_DIRECTORY, []).model_dump_json(exclude={"name"}), row.subset_size) for row in rows
    }
    assert len(settings) == len(rows)
