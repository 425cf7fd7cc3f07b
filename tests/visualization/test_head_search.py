"""Blurring with a result that holds no head, so that only the search can find them."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image

from crowdtally.example import HEAD_X, HEAD_Y, SPRITE_HEIGHT, SPRITE_WIDTH, draw_crowd, draw_person
from crowdtally.inference import head_search
from crowdtally.inference.head_search import remove_weak_duplicates, search_heads
from crowdtally.visualization.overlay import render_overlay
from tests.scenes.helpers import create_result

SIZE = (400, 400)
FRONTAL_PERSON_INDEX = 0
BACKGROUND_COLOR = (170, 165, 155)


def draw_portrait(head_size, center, angle=0):
    person = draw_person(FRONTAL_PERSON_INDEX, 64).resize((SPRITE_WIDTH * head_size, SPRITE_HEIGHT * head_size))
    image = Image.new("RGB", SIZE, BACKGROUND_COLOR)
    image.paste(person, (round(center[0] - HEAD_X * head_size), round(center[1] - HEAD_Y * head_size)), person)
    return image.rotate(angle, Image.Resampling.BILINEAR, center=center, fillcolor=BACKGROUND_COLOR)


def measure_remaining_sharpness(image, center, head_size):
    """Return the steepest gradient in the head's disc with blurring, as a share of that without."""
    result = replace(create_result([], image.size), is_blank=True)
    rows, columns = np.indices(image.size[::-1])
    is_head = np.hypot(columns - center[0], rows - center[1]) <= head_size / 2
    overlays = (render_overlay(image, result, blur_heads=value).convert("F") for value in (False, True))
    plain, blurred = (np.hypot(*np.gradient(np.asarray(overlay)))[is_head].max() for overlay in overlays)
    return blurred / plain


@pytest.mark.parametrize(
    ("head_size", "center", "angle"),
    [
        (150, (220, 200), 0),
        (340, (200, 230), 0),
        (150, (385, 200), 0),
        (100, (270, 180), 45),
        (100, (130, 260), -90),
        (100, (270, 280), 180),
    ],
)
def test_uncounted_head_is_blurred(head_size, center, angle):
    assert measure_remaining_sharpness(draw_portrait(head_size, center, angle), center, head_size) < 0.2


def test_head_in_a_dark_frame_is_blurred():
    image = draw_portrait(150, (220, 200)).point(lambda value: value // 12)
    assert measure_remaining_sharpness(image, (220, 200), 150) < 0.2


def test_small_heads_of_a_sideways_crowd_are_found_despite_a_stale_orientation_tag():
    image, points = draw_crowd(100, 640, 480)
    image = image.transpose(Image.Transpose.ROTATE_90)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    image.info["exif"] = exif.tobytes()
    points = np.column_stack([points[:, 1], 640 - points[:, 0]])
    heads = search_heads(image)
    is_found = (np.linalg.norm(points[:, None] - heads[:, :2], axis=2) < heads[:, 2] / 2).any(axis=1)
    assert is_found.mean() >= 0.98


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (320, 240)])
def test_plain_image_has_no_heads(size):
    assert search_heads(Image.new("RGB", size, BACKGROUND_COLOR)).shape == (0, 4)


@pytest.mark.parametrize(("size", "max_pixel_count"), [((4000, 3000), 6e6), ((20_000, 20), 10e6)])
def test_network_reads_a_bounded_number_of_pixels(monkeypatch, size, max_pixel_count):
    pixel_counts = []

    def record_view(predictor, scale):
        pixel_counts.append(np.prod(predictor.reader.size))
        return replace(predictor.create_empty_prediction(scale), peaks=np.empty((0, 3)))

    monkeypatch.setattr(head_search.TilePredictor, "predict_image", record_view)
    search_heads(Image.new("RGB", size))
    assert 0 < sum(pixel_counts) < max_pixel_count


def test_weak_detection_is_removed_only_beside_a_strong_one_of_its_size():
    strong, duplicate, larger, distant = [50, 50, 20, 0.9], [54, 50, 25, 0.2], [50, 50, 90, 0.2], [90, 50, 20, 0.2]
    heads = remove_weak_duplicates(np.array([strong, duplicate, larger, distant]))
    assert heads.tolist() == [strong, larger, distant]
