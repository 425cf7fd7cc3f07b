import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from crowdtally.models.card import OutputLayout
from crowdtally.training.config import LossConfig
from crowdtally.training.config_loading import load_config
from crowdtally.training.data.batches import BatchSource
from crowdtally.training.data.crops import CropPlanner, SourceImage, prepare_source_images
from crowdtally.training.data.sets import compute_sampling_weights, load_training_sets
from crowdtally.training.data.targets import build_targets
from crowdtally.training.losses.maps import compute_map_losses, compute_poisson_loss
from crowdtally.training.optimization import Schedule
from tests.ablation.helpers import TINY_OVERRIDES, write_dataset

LAYOUT = OutputLayout(size_multiple=32, density_stride=8, heatmap_stride=2, has_head_size=True)
HEIGHT, WIDTH = 32, 64
CPU = torch.device("cpu")


def build_crop_targets(points, density_target="bilinear"):
    heads = torch.tensor([[x, y, 10.0, 20.0] for x, y in points]).reshape(-1, 4)
    return build_targets(heads, torch.zeros(len(heads), dtype=torch.long), (1, HEIGHT, WIDTH), LAYOUT, density_target)


@given(
    st.lists(st.tuples(st.floats(0, WIDTH), st.floats(0, HEIGHT)), max_size=5),
    st.sampled_from(["bilinear", "gaussian"]),
    st.sampled_from(["poisson", "mse", "bayesian", "dm_count"]),
)
def test_target_keeps_its_mass_and_the_loss_is_finite(points, density_target, density_loss):
    points = points + points[:1]  # two identical points
    targets = build_crop_targets(points, density_target)
    assert float(targets.density.sum()) == pytest.approx(len(points), abs=1e-4)
    maps = {"density": torch.full_like(targets.density, 0.01), "heatmap": torch.zeros_like(targets.heatmap)}
    point_tensors = [torch.tensor(points).reshape(-1, 2)]
    losses = compute_map_losses(maps, targets, point_tensors, LossConfig(density=density_loss), 8)
    assert all(loss.isfinite().all() for loss in losses.values())


def test_targets_of_one_head():
    targets = build_crop_targets([(15.0, 13.0)])  # cell centres are at 12 and 20
    assert targets.density[0, 0, 1:3, 1:3].flatten().tolist() == pytest.approx([35 / 64, 21 / 64, 5 / 64, 3 / 64])
    assert targets.heatmap[0, 0, 6, 7] == 1
    assert float(targets.head_size[0, 0, 1, 1].exp()) == pytest.approx(20)
    assert float(compute_poisson_loss(targets.density, targets.density, 8)) == pytest.approx(0, abs=1e-5)


@pytest.fixture(scope="module")
def dataset_paths(tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets")
    return [write_dataset(root / name, {"": count}) for name, count in (("small", 1), ("large", 3))]


def create_source(dataset_paths, *overrides):
    config = load_config("fast", [*TINY_OVERRIDES, "train.batch_size=8", *overrides], dataset_paths)
    return BatchSource(CropPlanner(prepare_source_images(load_training_sets(config), config), config), LAYOUT, CPU)


def test_points_stay_on_their_discs_through_scaling_flips_and_cutmix(dataset_paths):
    disabled = ["color_jitter", *(f"{name}_probability" for name in ("darkness", "fog", "blur", "noise", "jpeg"))]
    source = create_source(
        dataset_paths, "augmentation.cutmix_probability=0.5", *(f"augmentation.{x}=0" for x in disabled)
    )
    values = []
    for step in range(10):
        batch = source.render_batch(source.planner[step])
        for image, points in zip(batch.images, batch.points, strict=True):
            x, y = points.long().clamp(max=63).T
            values += image[0, y, x].tolist()
    assert len(values) > 100
    assert np.mean(np.array(values) > 200) > 0.97  # a point on the edge of a patch may round into its neighbour


def test_a_pasted_texture_hides_the_heads_under_it(dataset_paths):
    source = create_source(dataset_paths, "augmentation.cutmix_probability=0", "augmentation.texture_probability=1")
    plain_source = create_source(dataset_paths, *(f"augmentation.{x}_probability=0" for x in ("cutmix", "texture")))
    plan, plain_plan = source.planner[0], plain_source.planner[0]
    assert 0 < len(plan.heads) < len(plain_plan.heads)
    is_changed = (source.render_images(plan) != plain_source.render_images(plain_plan)).any(3)
    for points, is_textured in zip(source.render_batch(plan).points, is_changed, strict=True):
        x, y = points.long().clamp(max=63).T
        assert is_textured.any()
        assert not is_textured[y, x].any()


def test_uncached_images_give_the_same_batch(dataset_paths):
    cached, uncached = create_source(dataset_paths), create_source(dataset_paths, "runtime.image_cache_share=0")
    assert (len(cached.cache), len(uncached.cache)) == (4, 0)
    assert torch.equal(*(source.render_batch(source.planner[3]).images for source in (cached, uncached)))


def test_sampling_weights(dataset_paths):
    training_sets = load_training_sets(load_config("fast", [], dataset_paths))
    assert compute_sampling_weights(training_sets, "proportional") == [0.25, 0.75]
    assert compute_sampling_weights(training_sets, "balanced") == [0.5, 0.5]


def test_schedule_spans_the_time_that_is_left_after_startup():
    schedule = Schedule(step_limit=1000, time_budget_seconds=100)
    progress = []
    for elapsed_seconds, is_startup in [(60, True), (70, False), (90, False), (101, False)]:
        schedule.record_step(elapsed_seconds, is_startup=is_startup)
        progress.append(schedule.progress)
    assert progress == pytest.approx([0.001, 0.25, 0.75, 1])


def create_planner(config_name, sampling_weights, *overrides, rank=0, world_size=1):
    config = load_config(config_name, ["train.crop_size=64", "train.batch_size=4", *overrides])
    heads = np.zeros((0, 4), np.float32)
    images = [SourceImage(None, (96, 72), 1, heads, (1, 1, 1), sampling_weight=weight) for weight in sampling_weights]
    return CropPlanner(images, config, rank, world_size)


@pytest.mark.parametrize("config_name", ["mdknet-vcl", "hygnn"])
def test_an_epoch_of_a_paper_has_each_image_once_and_no_padding(config_name):
    planner = create_planner(config_name, [1] * 50)
    plans = [planner[step] for step in range(25)]
    first, second = np.concatenate([plan.image_indices for plan in plans]).reshape(2, 50).tolist()
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second
    assert all((plan.valid_sizes == 64).all() for plan in plans)
    second_process = create_planner(config_name, [1] * 50, rank=1, world_size=2)
    assert second_process[3].image_indices.tolist() == first[13:16:2]


def test_a_shuffled_epoch_follows_the_sampling_weights():
    planner = create_planner("mdknet-vcl", [2, 0, 1, 1])
    assert all(sorted(planner[step].image_indices) == [0, 0, 2, 3] for step in range(5))
