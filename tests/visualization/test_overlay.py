from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from crowdtally.errors import UsageError
from crowdtally.visualization.blur import obscure_heads
from crowdtally.visualization.formatting import format_count
from crowdtally.visualization.overlay import DETECTED_COLOR, INFERRED_COLOR, render_overlay
from tests.scenes.helpers import create_result

SIZE = (800, 600)


@pytest.fixture(autouse=True, scope="module")
def disable_head_search():
    """These tests blur the result's own heads. test_head_search.py tests the search."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("crowdtally.inference.head_search.search_heads", lambda image: np.empty((0, 4)))
        yield


def create_texture(feature_size):
    """Return a black and white checkerboard whose squares stand for facial features."""
    rows, columns = np.indices(SIZE[::-1]) // feature_size
    return Image.fromarray(((rows + columns) % 2 * 255).astype(np.uint8)).convert("RGB")


def measure_contrast(image, center, head_size):
    """Return the standard deviation in a head's disc, as a share of the checkerboard's."""
    rows, columns = np.indices(SIZE[::-1])
    return np.asarray(image)[np.hypot(columns - center[0], rows - center[1]) <= head_size / 2].std() / 127.5


@pytest.mark.parametrize("resolution", [1, 2])
def test_points_are_drawn_at_the_heads_in_the_color_of_their_score(resolution):
    result = replace(create_result([(400, 300), (700, 500)], SIZE), point_scores=np.array([0.9, 0], np.float32))
    image = Image.new("RGB", (800 * resolution, 600 * resolution), "gray")
    overlay = render_overlay(image, result)
    assert overlay.getpixel((400 * resolution, 300 * resolution)) == DETECTED_COLOR
    assert overlay.getpixel((700 * resolution, 500 * resolution)) == INFERRED_COLOR
    assert overlay.getpixel((550 * resolution, 400 * resolution)) == (128, 128, 128)
    assert len(image.getcolors()) == 1


def test_heatmap_is_brightest_at_the_crowd():
    overlay = render_overlay(Image.new("RGB", SIZE), create_result([(604, 404)] * 9, SIZE), style="heatmap")
    brightness = np.asarray(overlay.convert("L"), float)
    brightness[:150] = 0  # the caption
    assert np.argwhere(brightness == brightness.max()).mean(axis=0) == pytest.approx((404, 604), abs=2)
    assert brightness[500, 100] == 0


def test_caption_depends_on_the_count_the_interval_and_the_subject():
    result, image = create_result([], SIZE), Image.new("RGB", SIZE)
    card = result.card.model_copy(update={"subject": "penguins"})
    variants = [
        result,
        replace(result, count=7),
        replace(result, prediction_interval=(3, 9)),
        replace(result, card=card),
    ]
    assert len({render_overlay(image, variant).tobytes() for variant in variants}) == 4


@pytest.mark.parametrize("head_size", [12, 60, 300])
@pytest.mark.parametrize("center", [(400, 300), (2, 597)])
@pytest.mark.parametrize("has_head_sizes", [False, True])
def test_blur_removes_the_features_of_a_head_of_any_size(head_size, center, has_head_sizes):
    head_size_map = np.full((75, 100), head_size * 0.8, np.float32) if has_head_sizes else None
    image = create_texture(head_size // 6)
    obscure_heads(image, replace(create_result([center], SIZE), head_size_map=head_size_map))
    assert measure_contrast(image, center, head_size) < 0.1


def test_blur_covers_a_near_head_that_has_several_points():
    far_heads = [(x, 20) for x in range(10, 800, 10)]
    image = create_texture(30)
    result = create_result([*far_heads, (400, 400), (420, 390), (390, 420)], SIZE)
    obscure_heads(image, replace(result, head_size_map=None))
    assert measure_contrast(image, (400, 400), 200) < 0.1


def test_blur_covers_a_head_without_a_point_and_nothing_else():
    result = create_result([], SIZE, head_size_map=np.full((75, 100), 48, np.float32))
    result.density_map[25, 25] = 0.3
    image = create_texture(8)
    obscure_heads(image, result)
    assert measure_contrast(image, (204, 204), 48) < 0.1
    assert measure_contrast(image, (400, 400), 200) > 0.99


@given(
    st.tuples(st.integers(1, 300), st.integers(1, 300)),
    st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), max_size=8),
    st.sampled_from(["points", "heatmap"]),
    st.sampled_from([None, 0.1, 20, 1e9]),
)
def test_overlay_has_the_size_of_any_image(size, positions, style, head_size):
    result = create_result(np.reshape(positions, (-1, 2)) * size, size)
    if head_size:
        result = replace(result, head_size_map=np.full_like(result.density_map, head_size))
    overlay = render_overlay(Image.new("L", size), result, style=style, blur_heads=True)
    assert (overlay.size, overlay.mode) == (size, "RGB")


def test_unknown_style_is_refused():
    with pytest.raises(UsageError, match="dots"):
        render_overlay(Image.new("RGB", SIZE), create_result([], SIZE), style="dots")


@pytest.mark.parametrize(
    ("count", "subject", "expected"),
    [
        (1243.4, "people", "1,243 people"),
        (0.8, "people", "1 person"),
        (0.2, "people", "0 people"),
        (2, "cars", "2 cars"),
    ],
)
def test_format_count(count, subject, expected):
    assert format_count(count, subject) == expected
