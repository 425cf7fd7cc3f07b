import gc
import io
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from crowdtally import CrowdCounter, ImageError, UsageError, render_overlay
from crowdtally.inference import counted_images
from crowdtally.inference.counted_images import COUNTED_IMAGES, MAX_RETAINED_COUNT
from tests.inference.helpers import write_model

PICTURE = Image.linear_gradient("L").resize((96, 64)).convert("RGB")
OTHER_PICTURE = PICTURE.rotate(180)


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    return CrowdCounter(write_model(tmp_path_factory.mktemp("model") / "model.onnx"))


def encode_png(image, **options):
    image.save(buffer := io.BytesIO(), "PNG", **options)
    return buffer.getvalue()


def assert_shows_picture(result):
    expected = np.asarray(render_overlay(PICTURE, result))
    for image in (result.draw_overlay(), Image.open(io.BytesIO(result._repr_png_()))):
        np.testing.assert_array_equal(image, expected)


def test_repr_is_one_short_line(counter):
    result = counter.count_image(PICTURE)
    assert repr(result).startswith(f"CountResult(count={result.count:.1f}, prediction_interval=(")
    assert len(repr(result)) < 100


def test_picture_outlives_changes_to_an_in_memory_source(counter):
    array, image, content = np.array(PICTURE), PICTURE.copy(), bytearray(encode_png(PICTURE))
    results = list(counter.count_images([array, image, content]))
    array[:], content[:] = 0, b""
    image.paste(OTHER_PICTURE)
    for result in results:
        assert_shows_picture(result)


def test_orientation_is_applied_once(counter):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    assert_shows_picture(counter.count_image(Image.open(io.BytesIO(encode_png(OTHER_PICTURE, exif=exif)))))


def test_file_is_shown_from_any_directory_until_it_changes(counter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PICTURE.save("a.bmp")
    result = counter.count_image("a.bmp")
    Path("other").mkdir()
    monkeypatch.chdir("other")
    OTHER_PICTURE.save("a.bmp")
    assert_shows_picture(result)
    Path("a.bmp").replace(tmp_path / "a.bmp")
    assert result._repr_png_() is None
    with pytest.raises(ImageError, match="changed after it was counted"):
        result.draw_overlay()


def test_only_the_latest_results_keep_their_pixels(counter):
    results = [counter.count_image(PICTURE) for _ in range(MAX_RETAINED_COUNT + 2)]
    assert [result._repr_png_() is None for result in results] == [True] * 2 + [False] * MAX_RETAINED_COUNT
    with pytest.raises(UsageError, match=r"draw_overlay\(image\)"):
        results[0].draw_overlay()
    assert results[0].draw_overlay(PICTURE) == results[-1].draw_overlay()
    assert len(pickle.dumps(results[-1])) == len(pickle.dumps(results[0]))
    pixels = weakref.ref(COUNTED_IMAGES.contents[results[-1]])
    results.clear()
    gc.collect()
    assert pixels() is None


def test_retained_bytes_are_bounded(counter, monkeypatch):
    monkeypatch.setattr(counted_images, "MAX_RETAINED_BYTES", 48 * 32 * 4)
    first, second = counter.count_image(PICTURE), counter.count_image(PICTURE)
    assert (first._repr_png_(), second.draw_overlay().size) == (None, (48, 32))
