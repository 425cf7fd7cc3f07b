"""Scale selection, with a detector that, like a network, misses tiny and huge heads and overcounts large ones."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

from crowdtally.inference.counter import CrowdCounter
from crowdtally.inference.interval import compute_region_interval
from crowdtally.inference.scale import select_initial_scale
from crowdtally.inference.warnings import SMALL_HEADS_WARNING, UNRESOLVED_CROWD_WARNING
from crowdtally.models.card import AutoScale, InputPolicy
from crowdtally.runtimes.protocol import pad_tile
from tests.inference.helpers import write_model

SETTINGS = AutoScale(probe_pixels=512 * 384, quantile=0.3, target_head_size=14, head_size_range=(9, 48), max_scale=2.5)
BACKGROUND_HEAD_SIZE = 20


class BlobRuntime:
    worker_count = 1

    def __init__(self):
        self.input_sizes = []

    def run_network(self, tile, *, is_concurrent):
        self.input_sizes.append(tile.size)
        is_head = np.asarray(pad_tile(tile, 32))[:, :, 0] > 160
        density, head_size = np.zeros((2, is_head.shape[0] // 8, is_head.shape[1] // 8), np.float32)
        head_size += np.log(BACKGROUND_HEAD_SIZE)
        for rows, columns in ndimage.find_objects(ndimage.label(is_head)[0]):
            size = max(rows.stop - rows.start, columns.stop - columns.start)
            cell = (rows.start + rows.stop) // 16, (columns.start + columns.stop) // 16
            density[cell] += np.interp(size, [3, 9, 48, 100, 120, 130], [0, 1, 1, 4, 4, 0])
            head_size[cell] = np.log(size)
        return {"density": density, "head_size": head_size}


@pytest.fixture
def counter(tmp_path):
    counter = CrowdCounter(write_model(tmp_path / "model.onnx", has_heatmap=False))
    layout = counter.card.layout.model_copy(update={"has_head_size": True})
    counter.card = counter.card.model_copy(
        update={"layout": layout, "input": InputPolicy(min_side=0, auto_scale=SETTINGS)}
    )
    counter.runtime = BlobRuntime()
    return counter


def draw_scene(head_size, spacing=64, size=(512, 384)):
    image = Image.new("RGB", size, (0, 0, 90))
    for top in range(spacing // 4, size[1] - head_size, spacing):
        for left in range(spacing // 4, size[0] - head_size, spacing):
            ImageDraw.Draw(image).rectangle((left, top, left + head_size - 1, top + head_size - 1), "red")
    return image


def test_usual_photo_takes_one_pass(counter):
    result = counter.count_image(draw_scene(12))
    assert (result.count, result.scale, counter.runtime.input_sizes) == (48, 1, [(512, 384)])


@pytest.mark.parametrize("factor", [0.4, 0.6, 2, 4])
def test_resized_scene_gives_the_same_count(counter, factor):
    result = counter.count_image(draw_scene(12).resize((round(512 * factor), round(384 * factor))))
    assert result.count == pytest.approx(48, rel=0.05)
    assert result.head_size_map[result.density_map > 0].mean() == pytest.approx(12 * factor, rel=0.2)


@pytest.mark.parametrize("head_size", [12, 30])
def test_mosaic_counts_as_its_parts(counter, head_size):
    assert counter.count_image(draw_scene(head_size, size=(6 * 512, 6 * 384))).count == pytest.approx(36 * 48, rel=0.02)


def test_huge_heads_are_shrunk(counter):
    result = counter.count_image(draw_scene(80, spacing=180))
    assert (result.scale < 0.6, result.count) == (True, pytest.approx(6))


def test_large_empty_image_stays_cheap(counter):
    result = counter.count_image(Image.linear_gradient("L").resize((4096, 3072)).point(lambda level: level // 2))
    assert (result.count, result.is_blank) == (0, False)
    assert sum(width * height for width, height in counter.runtime.input_sizes) < 0.07 * 4096 * 3072


def test_enlargement_is_bounded_and_tiny_heads_are_reported(counter):
    counter.card = counter.card.model_copy(update={"input": InputPolicy(min_side=768, auto_scale=SETTINGS)})
    result = counter.count_image(draw_scene(3, spacing=16))
    assert (result.scale, result.warnings) == (2.5, (SMALL_HEADS_WARNING,))


def draw_distant_crowd(near_count):
    """Draw 400 heads of 3 pixels, which count 0 at scale 1, and a row of `near_count` heads of 12 pixels."""
    image = Image.new("RGB", (512, 384), (0, 0, 90))
    image.paste(draw_scene(3, spacing=5, size=(103, 103)), (300, 200))
    image.paste(draw_scene(12, spacing=32, size=(32 * near_count, 32)), (0, 0))
    return image


def test_crowd_that_only_enlargement_shows_gets_a_warning_and_a_wide_interval(counter):
    result = counter.count_image(draw_distant_crowd(near_count=4))
    assert (result.count, result.warnings) == (4, (UNRESOLVED_CROWD_WARNING,))
    assert result.prediction_interval[0] < 4 < 300 < result.prediction_interval[1]
    assert compute_region_interval(result, 0, [])[1] > 300


def test_unresolved_crowd_is_counted_enlarged_if_the_probe_finds_ten_people(counter):
    result = counter.count_image(draw_distant_crowd(near_count=12))
    assert (result.scale, result.warnings) == (2.5, (SMALL_HEADS_WARNING,))
    assert result.count == pytest.approx(412, rel=0.35)  # a head of 7.5 pixels counts about 0.7


def test_sparse_small_spots_give_no_warning(counter):
    result = counter.count_image(draw_scene(3, spacing=16))
    assert len(counter.runtime.input_sizes) > 1
    assert (result.count, result.warnings) == (0, ())
    assert compute_region_interval(result, 0, [])[1] < 5


@pytest.mark.parametrize("factor", [1, 3, 8])
def test_close_up_counts_the_same_at_any_resolution(counter, factor):
    settings = SETTINGS.model_copy(update={"probe_pixels": 1024 * 768})
    counter.card = counter.card.model_copy(update={"input": InputPolicy(min_side=240, auto_scale=settings)})
    image = draw_scene(45, spacing=200, size=(320, 240)).resize((320 * factor, 240 * factor), Image.Resampling.NEAREST)
    assert counter.count_image(image).count == 2


def test_lone_small_head_is_not_lost_to_the_close_up_pass(counter):
    result = counter.count_image(draw_scene(10, spacing=600))
    assert (result.count, result.scale) == (1, 1)


def test_averaged_scales_give_the_mean_count_in_the_same_regions(counter):
    scene = draw_scene(11, size=(500, 370))  # at 0.6, the detector counts a part of each head
    scene.paste((0, 0, 90), (250, 0, 500, 370))
    counts = []
    for counter.scale in (0.6, 1.0, 1.5):
        counts.append(counter.count_image(scene).count)
    settings = SETTINGS.model_copy(update={"averaged_factors": (0.6, 1.5)})
    counter.card = counter.card.model_copy(update={"input": InputPolicy(min_side=0, auto_scale=settings)})
    counter.scale = None
    result = counter.count_image(scene)
    assert counts[0] < 0.9 * counts[1]
    assert (result.count, result.scale) == pytest.approx((np.mean(counts), 1.5))
    assert result.density_map[:, round(250 / result.cell_size[0]) :].sum() == pytest.approx(0, abs=1e-6)
    assert len(result.points) == round(result.count)


def test_fixed_scale_overrides_selection(counter):
    counter.scale = 0.5
    assert (counter.count_image(draw_scene(12)).scale, counter.runtime.input_sizes) == (0.5, [(256, 192)])


@pytest.mark.parametrize(
    ("size", "expected"),
    [((1024, 768), 1), ((400, 224), 2), ((8192, 6000), 0.25), ((33, 1001), 2048 / 1001), ((7, 9), 4), ((4096, 9), 0.5)],
)
def test_default_policy(size, expected):
    assert select_initial_scale(size, InputPolicy(min_side=448, max_side=2048)) == pytest.approx(expected)
