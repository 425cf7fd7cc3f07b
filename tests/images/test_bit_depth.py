import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from scipy.ndimage import gaussian_filter

from crowdtally.errors import ImageError, ImageTooLargeError
from crowdtally.images import rasters
from crowdtally.images.decoding import ImageReader, load_image, read_image_size
from crowdtally.inference.warnings import is_blank_frame
from tests.inference.helpers import draw_noise

COLOR = np.array(Image.fromarray(draw_noise(6, 4)).resize((192, 128), Image.Resampling.BICUBIC))
COLOR[-8:, :8], COLOR[-8:, -8:] = 1, 255
GRAY = COLOR[:, :, 0].astype(float)


def encode_tiff(samples, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, samples, **options)
    return stream.getvalue()


def decode_image(content):
    with ImageReader(content) as reader:
        return reader.decode(1)


def measure_difference(content, expected, region=np.s_[:]):
    return np.abs(np.asarray(load_image(content), float) - np.atleast_3d(expected))[region].mean()


def add_hot_pixels(samples):
    samples = samples.copy()
    samples[::17, ::13], samples[5::19, 3::11], samples[60:64, 60:64] = 60_000, 1, 50_000
    return samples


@pytest.mark.parametrize("encode", [encode_tiff, imagecodecs.png_encode], ids=["TIFF", "PNG"])
@pytest.mark.parametrize("bit_count", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("levels", [COLOR, GRAY], ids=["color", "gray"])
def test_photo_of_any_depth_equals_its_8_bit_version(encode, bit_count, levels):
    samples = np.rint(levels / 255 * (2**bit_count - 1)).astype(np.uint16)
    assert measure_difference(bytes(encode(samples)), levels) == 0


def test_10_bit_color_in_other_16_bit_formats():
    samples = np.rint(COLOR / 255 * 1023).astype(np.uint16)
    assert measure_difference(b"P6 192 128 65535 " + samples.astype(">u2").tobytes(), COLOR) == 0
    assert measure_difference(bytes(imagecodecs.jpeg2k_encode(samples)), COLOR) == 0


def test_dim_8_bit_photo_saved_with_16_bits_is_unchanged():
    assert measure_difference(encode_tiff((COLOR // 5).astype(np.uint16) * 257), COLOR // 5) == 0


@pytest.mark.parametrize(
    "samples",
    [
        (29_000 + 4 * GRAY).astype(np.uint16),
        add_hot_pixels(16 * GRAY).astype(np.uint16),
        (7400 + GRAY).astype(">u2"),
        (8 * GRAY - 1500).astype(np.int16),
        (GRAY - 128).astype(np.int8),
        (1e6 + 100 * GRAY).astype(np.uint32),
        (GRAY / 20 - 5).astype(np.float32),
        290 + GRAY / 100,
        (GRAY / 1e4).astype(np.float16),
    ],
    ids=lambda samples: f"{samples.dtype}-{samples.max():g}",
)
def test_any_range_fills_8_bits(samples):
    pixels = np.asarray(load_image(encode_tiff(samples)), float)[:, :, 0]
    assert np.median(np.abs(pixels - GRAY)) < 3


def test_hot_pixels_do_not_flatten_a_thermal_frame():
    pixels = np.asarray(load_image(encode_tiff(add_hot_pixels(7400 + 2 * GRAY).astype(np.uint16))))
    assert np.ptp(np.percentile(pixels, (5, 95))) > 0.9 * np.ptp(np.percentile(GRAY, (5, 95)))


@pytest.mark.parametrize(
    ("fill_value", "dtype", "is_declared"),
    [(np.nan, "f4", False), (-9999, "i2", False), (0, "u2", False), (-3.4e38, "f4", False), (-1, "f4", True)],
)
def test_no_data_does_not_set_the_range(fill_value, dtype, is_declared):
    samples = (9000 + 2 * GRAY).astype(dtype)
    samples[:20] = fill_value
    content = encode_tiff(samples, extratags=[(42113, "s", 0, str(fill_value))] if is_declared else [])
    assert measure_difference(content, GRAY, np.s_[20:]) < 3
    if is_declared or np.isnan(fill_value):
        assert decode_image(content).mask.getbbox() == (0, 20, 192, 128)


@pytest.mark.parametrize(("level", "deviation"), [(0, 0), (0, 3), (100, 10), (7400, 0.4), (29_000, 40), (65_535, 0)])
@pytest.mark.parametrize("has_hot_pixels", [False, True])
def test_blank_frame_with_sensor_noise_stays_blank(level, deviation, has_hot_pixels):
    samples = np.random.default_rng(0).normal(level, deviation, (240, 320)).round().clip(0).astype(np.uint16)
    if has_hot_pixels and deviation:
        samples[::37, ::41] = 60_000
    assert is_blank_frame(decode_image(encode_tiff(samples)))


@pytest.mark.parametrize("smoothing", [1, 1.5, (0, 1)])
def test_blank_frame_with_smoothed_noise_stays_blank(smoothing):
    noise = gaussian_filter(np.random.default_rng(0).normal(0, 60, (240, 320)), smoothing)
    assert is_blank_frame(decode_image(encode_tiff((7400 + noise).astype(np.uint16))))


def test_evenly_spread_objects_are_not_noise():
    generator = np.random.default_rng(0)
    objects = np.kron(generator.random((40, 50)) < 0.5, np.ones((6, 6)))
    samples = (generator.normal(7400, 5, objects.shape) + 100 * objects).astype(np.uint16)
    assert measure_difference(encode_tiff(samples), 255 * objects) < 20


def test_few_warm_objects_are_not_outliers():
    samples = np.random.default_rng(0).normal(29_000, 5, (512, 640)).astype(np.uint16)
    samples[100:106, 200:206] += 200
    pixels = np.asarray(load_image(encode_tiff(samples)))
    assert pixels[100:106, 200:206].min() > 200
    assert pixels[200:].max() < 64


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (np.dstack([COLOR, COLOR[:, :, :2]]), {"photometric": "minisblack", "planarconfig": "contig"}),
        (np.dstack([COLOR, 0 * COLOR[:, :, 0]]), {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (COLOR.transpose(2, 0, 1) * np.uint16(257), {"photometric": "rgb", "planarconfig": "separate"}),
        (COLOR * np.uint16(257), {"compression": "lzw", "predictor": True, "tile": (48, 80)}),
        (COLOR / np.float32(255), {"photometric": "rgb", "compression": "zstd", "predictor": True}),
        (COLOR, {"bigtiff": True, "byteorder": ">"}),
        (np.stack([COLOR, 255 - COLOR]), {"photometric": "rgb"}),
    ],
    ids=["five bands", "near infrared", "planar", "tiled LZW", "float", "BigTIFF", "two pages"],
)
def test_tiff_layouts(samples, options):
    assert measure_difference(encode_tiff(samples, **options), COLOR) == 0


def test_white_is_zero():
    assert measure_difference(encode_tiff(255 - COLOR[:, :, 0], photometric="miniswhite"), GRAY) == 0


def test_pyramid_is_read_at_full_resolution(tmp_path):
    with tifffile.TiffWriter(tmp_path / "pyramid.tif") as writer:
        for step in (4, 1, 2):
            writer.write(COLOR[::step, ::step], subfiletype=int(step > 1), tile=(32, 32))
    assert measure_difference(tmp_path / "pyramid.tif", COLOR) == 0


@pytest.mark.parametrize("encode", [encode_tiff, imagecodecs.png_encode], ids=["TIFF", "PNG"])
def test_alpha_of_a_deep_image(encode):
    samples = np.dstack([COLOR * np.uint16(4), np.full(GRAY.shape, 65_535, np.uint16)])
    samples[:20, :, 3] = 0
    content = bytes(encode(samples))
    assert decode_image(content).mask.getbbox() == (0, 20, 192, 128)
    assert measure_difference(content, COLOR, np.s_[20:]) < 1


@pytest.mark.parametrize("encode", [encode_tiff, imagecodecs.png_encode], ids=["TIFF", "PNG"])
@pytest.mark.parametrize("share", [0.0001, 0.001, 0.5, 0.95])
def test_truncated_deep_image_is_an_error(encode, share):
    content = bytes(encode(COLOR * np.uint16(4)))
    with pytest.raises(ImageError):
        load_image(content[: int(len(content) * share)])


def test_sample_limit_is_checked_from_the_header(monkeypatch):
    monkeypatch.setattr(rasters, "MAX_SAMPLE_BYTES", COLOR.nbytes - 1)
    with pytest.raises(ImageTooLargeError, match="bands exceed"):
        read_image_size(encode_tiff(COLOR))


@pytest.mark.filterwarnings("error")
@given(arrays(st.sampled_from(["u2", "i2", "i4", "f4", "f8"]), array_shapes(min_dims=2, max_dims=2, max_side=7)))
def test_any_samples_decode(samples):
    assert load_image(encode_tiff(samples, photometric="minisblack")).size == samples.shape[::-1]
