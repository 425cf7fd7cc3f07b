import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import crowdtally
from crowdtally.errors import ImageError, ModelError, UsageError
from crowdtally.inference.counter import CountFailure, CrowdCounter
from crowdtally.inference.warnings import BLANK_WARNING, SMALL_HEADS_WARNING, has_small_heads
from tests.inference.helpers import (
    RED_CONSTANTS,
    RED_MASS,
    draw_markers,
    draw_noise,
    encode_image,
    sort_points,
    write_convolutional_model,
    write_model,
)


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    path = write_model(tmp_path_factory.mktemp("model") / "markers.onnx", tile_size=128, tile_context=16)
    return CrowdCounter(path, thread_count=2)


def test_heads_in_corners_and_on_seams_are_found_once(counter):
    points = [(1, 1), (329, 1), (1, 201), (329, 201), *((x, x // 4 * 2 + 11) for x in range(7, 330, 8))]
    result = counter.count_image(draw_markers((330, 202), points))
    assert result.count == pytest.approx(len(points)) == result.density_map.sum()
    assert sort_points(result.points) == sorted(points)
    assert (result.width, result.height, result.scale, result.warnings) == (330, 202, 1, ())
    assert result.prediction_interval[0] < result.count < result.prediction_interval[1]


@pytest.mark.parametrize(("size", "tile_size", "tile_context"), [((301, 215), 128, 24), ((500, 70), 160, 40)])
def test_tiled_equals_whole(tmp_path, size, tile_size, tile_context):
    whole, tiled = (
        CrowdCounter(write_convolutional_model(tmp_path / "model.onnx", **policy)).count_image(draw_noise(*size))
        for policy in ({"tile_size": None}, {"tile_size": tile_size, "tile_context": tile_context})
    )
    assert whole.count > 100
    np.testing.assert_array_equal(tiled.density_map, whole.density_map)
    np.testing.assert_array_equal(tiled.points, whole.points)


@pytest.mark.parametrize("scale", [0.5, 2.0])
def test_points_are_in_original_pixels(tmp_path, scale):
    constants = RED_CONSTANTS | {"density_factor": 1 / scale**2}  # a head of 8 x 8 original pixels
    counter = CrowdCounter(write_model(tmp_path / "model.onnx", constants=constants, tile_size=320), scale=scale)
    pixels = draw_markers((400, 300), [])
    pixels[200:208, 320:328, 0] = 255
    result = counter.count_image(pixels)
    assert (result.scale, result.cell_size) == (scale, (8 / scale, 8 / scale))
    assert result.count == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(result.points, [[324, 204]], atol=3.5)


@pytest.fixture(scope="module")
def convolutional_counter(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "convolutional.onnx"
    return CrowdCounter(write_convolutional_model(path, min_side=24, tile_size=96, tile_context=8))


@given(st.integers(1, 200), st.integers(1, 200))
def test_result_invariants_hold_at_any_size(convolutional_counter, width, height):
    result = convolutional_counter.count_image(draw_noise(width, height))
    assert result.count == pytest.approx(result.density_map.sum(), rel=1e-5)
    assert len(result.points) == len(result.point_scores) == round(result.count)
    assert ((result.points >= 0) & (result.points < (width, height))).all()
    assert (np.diff(result.point_scores) <= 0).all()
    for length, cell_count, cell_size in zip((width, height), result.density_map.shape[::-1], result.cell_size):  # noqa: B905
        assert (cell_count - 1) * cell_size < length <= cell_count * cell_size + 1e-6


def test_padding_adds_no_density(tmp_path):
    constants = RED_CONSTANTS | {"red_weights": np.reshape([1, 0, 0], (1, 3, 1, 1)) / 255}  # padding counts as red
    counter = CrowdCounter(write_model(tmp_path / "model.onnx", constants=constants))
    assert counter.count_image(draw_markers((40, 72), [(39, 71)])).count == pytest.approx(1)


def test_transparent_pixels_are_not_counted(tmp_path):
    constants = RED_CONSTANTS | {"red_weights": np.reshape([1, 0, 0], (1, 3, 1, 1)) / 255}
    counter = CrowdCounter(write_model(tmp_path / "model.onnx", constants=constants))
    pixels = np.dstack([draw_markers((128, 64), [(21, 21), (101, 21)]), np.full((64, 128), 255, np.uint8)])
    assert counter.count_image(encode_image(pixels)).count == pytest.approx(2)
    pixels[:, 64:, 3] = 0
    result = counter.count_image(encode_image(pixels))
    assert (result.count, result.points.tolist()) == (pytest.approx(1), [[21, 21]])
    pixels[:, :, 3] = 0
    assert counter.count_image(pixels).is_blank


@pytest.mark.parametrize(("level", "noise"), [(0, 0), (255, 0), (128, 0), (12, 1.5), (128, 30)])
def test_blank_frame_counts_zero_with_a_warning(convolutional_counter, level, noise):
    result = convolutional_counter.count_image(
        np.random.default_rng(0).normal(level, noise, (480, 640, 3)).astype("u1")
    )
    assert (result.count, result.prediction_interval, result.warnings) == (0, (0, 0), (BLANK_WARNING,))
    assert (result.is_blank, result.points.shape, result.density_map.sum()) == (True, (0, 2), 0)


def test_black_frame_with_a_timestamp_is_blank(counter):
    frame = Image.new("RGB", (640, 480))
    ImageDraw.Draw(frame).text((10, 10), "2026-01-07 12:00:00", fill="white", font_size=20)
    assert counter.count_image(frame).is_blank


def test_dark_scene_and_lone_figure_are_not_blank(counter):
    assert not counter.count_image(draw_markers((640, 480), []) // 25).is_blank
    frame = Image.new("RGB", (640, 480), "white")
    ImageDraw.Draw(frame).ellipse((300, 5, 308, 13), fill="gray")
    assert not counter.count_image(frame).is_blank


def test_twenty_thousand_peaks_give_twenty_thousand_points_and_a_warning(tmp_path):
    points = list(itertools.product(range(1, 800, 4), range(1, 400, 4)))
    result = CrowdCounter(write_model(tmp_path / "model.onnx")).count_image(draw_markers((900, 400), points))
    assert sort_points(result.points) == points
    assert result.warnings == (SMALL_HEADS_WARNING,)
    region = np.zeros(result.density_map.shape)
    region[:, 101:] = 1
    assert (has_small_heads(result, region), has_small_heads(result, 1 - region)) == (False, True)


def test_model_without_a_heatmap_takes_points_from_density(tmp_path):
    counter = CrowdCounter(write_model(tmp_path / "model.onnx", has_heatmap=False))
    result = counter.count_image(draw_markers((96, 64), [(21, 13), (69, 45)]))
    assert sort_points(result.points) == [(20, 12), (68, 44)]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("density = Mul(cell_means, density_factor)", "density = Div(cell_means, cell_means)", "density holds NaN"),
        ("heatmap = Sub(scaled, eight)", "heatmap = Div(eight, scaled)", "heatmap holds NaN or infinity"),
        ("density = Mul(cell_means, density_factor)", "density = Neg(cell_means)", "density is negative"),
        ("density = Mul(cell_means,", "density = Mul(red,", "density has shape"),
    ],
)
def test_invalid_output_is_refused(tmp_path, old, new, cause):
    counter = CrowdCounter(write_model(tmp_path / "model.onnx", RED_MASS.replace(old, new)))
    with pytest.raises(ModelError, match=cause):
        counter.count_image(draw_markers((64, 64), [(9, 9)]))


def test_count_images_keeps_order_and_reports_failures(counter, tmp_path):
    images = [draw_markers((64, 64), [(1 + 4 * index, 9) for index in range(count)]) for count in range(12)]
    images.insert(3, tmp_path / "absent.jpg")
    results = list(counter.count_images(images, return_errors=True))
    failure = results.pop(3)
    assert isinstance(failure, CountFailure)
    assert (failure.image_path, type(failure.error)) == (str(images[3]), ImageError)
    assert [round(result.count) for result in results] == list(range(12))
    with pytest.raises(ImageError):
        list(counter.count_images(images))
    assert list(counter.count_images([])) == []


def test_count_images_reads_few_images_ahead(counter):
    indices = itertools.count()
    results = counter.count_images(draw_markers((32, 32), []) for _ in indices)
    assert len(list(itertools.islice(results, 10))) == 10
    results.close()
    assert next(indices) <= 16


def test_count_image_is_thread_safe(convolutional_counter):
    images = [draw_noise(90, 70, seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as executor:
        counts = [result.count for result in executor.map(convolutional_counter.count_image, images)]
    assert counts == [result.count for result in convolutional_counter.count_images(images)]


@pytest.mark.parametrize(
    "options", [{"scale": 0}, {"scale": float("nan")}, {"scale": 100}, {"thread_count": 0}, {"device": "tpu"}]
)
def test_invalid_option_is_a_usage_error(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        CrowdCounter(**options)


def test_count_image_reloads_a_rewritten_model(tmp_path):
    pixels = draw_markers((64, 64), [(9, 9)])
    for factor in (1, 3):
        path = write_model(tmp_path / "model.onnx", constants=RED_CONSTANTS | {"density_factor": 16 * factor})
        os.utime(path, (factor, factor))
        assert crowdtally.count_image(pixels, path).count == pytest.approx(factor)


def test_counting_is_silent_writes_nothing_and_imports_no_heavy_library(tmp_path):
    script = (
        "import sys, numpy, crowdtally;"
        "crowdtally.count_image(numpy.random.default_rng(0).integers(0, 256, (33, 101, 3), 'u1'));"
        "print(*{'torch', 'onnx', 'scipy', 'matplotlib', 'rich'} & set(sys.modules), end='')"
    )
    environment = os.environ | {"HOME": str(tmp_path)}
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment, cwd=tmp_path)
    assert (process.returncode, process.stdout, process.stderr, list(tmp_path.iterdir())) == (0, b"", b"", [])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_rotated_panorama_at_full_scale_stays_under_one_gibibyte(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.linear_gradient("L").resize((4028, 19044)).save(tmp_path / "panorama.jpg", exif=exif)
    script = (
        "import re, sys, crowdtally;"
        "result = crowdtally.count_image(sys.argv[1], sys.argv[2], scale=1);"
        r"print(result.width, re.search(r'VmHWM:\s*(\d+)', open('/proc/self/status').read())[1])"
    )
    arguments = [tmp_path / "panorama.jpg", write_model(tmp_path / "model.onnx")]
    width, peak_kibibytes = map(int, subprocess.check_output([sys.executable, "-c", script, *arguments]).split())
    assert (width, peak_kibibytes < 2**20) == (19044, True)


def test_mirror_averaging_keeps_points_in_place_and_makes_the_count_symmetric(tmp_path):
    points = [(1, 1), (75, 21), (329, 201)]
    counter = CrowdCounter(write_model(tmp_path / "markers.onnx", mirror=True))
    assert sort_points(counter.count_image(draw_markers((330, 202), points)).points) == points
    counter, pixels = CrowdCounter(write_convolutional_model(tmp_path / "x.onnx", mirror=True)), draw_noise(96, 64)
    result, mirrored = counter.count_image(pixels), counter.count_image(pixels[:, ::-1])
    np.testing.assert_allclose(result.density_map, mirrored.density_map[:, ::-1], rtol=1e-5)
