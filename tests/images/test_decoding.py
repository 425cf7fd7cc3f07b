import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from crowdtally import errors
from crowdtally.errors import ImageError, ImageTooLargeError
from crowdtally.images.decoding import ImageReader, load_image, read_image_size
from tests.inference.helpers import draw_noise, encode_image

GRAY = Image.fromarray(draw_noise(6, 4)[:, :, 0]).resize((96, 64), Image.Resampling.BICUBIC)
LEVELS = np.asarray(GRAY)


def measure_difference(image, expected):
    assert (image.mode, image.size) == ("RGB", expected.size)
    return np.abs(np.asarray(image, float) - np.asarray(expected.convert("RGB"))).mean()


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def create_png_header(width, height):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + chunk + struct.pack(">I", zlib.crc32(chunk)) + b"\0\0\0\0IDAT"


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [(mode, "PNG") for mode in ("L", "LA", "P", "RGB", "RGBA")]
    + [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("L", "JPEG"), ("P", "GIF"), ("RGBA", "WEBP"), ("RGBA", "AVIF")]
    + [("RGB", image_format) for image_format in ("JPEG", "TIFF", "WEBP", "AVIF", "BMP", "PPM", "JPEG2000")],
)
def test_modes_and_formats_give_the_same_pixels(mode, image_format):
    assert measure_difference(load_image(encode_image(GRAY.convert(mode), image_format)), GRAY) < 2.5


@pytest.mark.parametrize(
    ("values", "image_format"),
    [
        (LEVELS.astype(np.uint16) * 257, "PNG"),
        (LEVELS.astype(np.uint16) * 257, "TIFF"),
        ((LEVELS.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
        (LEVELS.astype(np.uint16) * 16, "PNG"),
        (LEVELS.astype(np.int32) * 257, "TIFF"),
        (LEVELS.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_deep_gray_is_scaled_not_clipped(values, image_format):
    assert measure_difference(load_image(encode_image(values, image_format)), GRAY) < 1


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(orientation, image_format):
    tagged = GRAY.convert("RGB")
    tagged.info["exif"] = create_exif(orientation)
    expected = ImageOps.exif_transpose(tagged)
    content = encode_image(GRAY.convert("RGB"), image_format, exif=create_exif(orientation))
    assert read_image_size(content) == expected.size
    for source in (content, tagged, load_image(content)):
        assert measure_difference(load_image(source), expected) < 2.5
    assert measure_difference(load_image(load_image(content, max_side=48)).resize(expected.size), expected) < 8


def test_corrupt_exif_is_ignored():
    assert load_image(encode_image(GRAY, "PNG", exif=b"Exif\0\0not a TIFF header")).size == GRAY.size


def test_heic_is_upright_and_needs_its_extra(tmp_path, monkeypatch):
    path = tmp_path / "phone.HEIC"
    pillow_heif.from_pillow(GRAY.convert("RGB")).save(path, quality=90, exif=create_exif(6))
    assert read_image_size(path) == (64, 96)
    assert measure_difference(load_image(path), GRAY.transpose(Image.Transpose.ROTATE_270)) < 2.5
    monkeypatch.setitem(errors.EXTRA_MODULES, "heic", ["an_absent_module"])
    with pytest.raises(ImageError, match=r"phone\.HEIC.*heic extra"):
        load_image(path)


def test_jpeg_is_decoded_at_reduced_size_then_again_in_full():
    content = encode_image(GRAY.resize((800, 400)), "JPEG", exif=create_exif(6))
    with ImageReader(content) as reader:
        assert reader.decode(0.2).pixels.size == (100, 200)
        assert reader.decode(0.6).pixels.size == (400, 800)
        assert reader.decode(0.2).pixels.size == (400, 800)
    assert load_image(content, max_side=150).size == (75, 150)


def test_callers_image_is_not_modified(tmp_path):
    GRAY.resize((800, 400)).save(tmp_path / "photo.jpg")
    with Image.open(tmp_path / "photo.jpg") as image:
        assert load_image(image, max_side=100).size == (100, 50)
        assert (image.size, image.mode) == ((800, 400), "L")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"name,count\n", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n", "not an image"),
        (encode_image(draw_noise(64, 64), "JPEG")[:1500], "truncated"),
        (encode_image(draw_noise(64, 64), "PNG")[:1500], "truncated"),
        (encode_image(draw_noise(64, 64), "WEBP")[:1500], "cannot decode"),
    ],
    ids=["empty", "text", "eps", "jpeg", "png", "webp"],
)
def test_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(ImageError, match=rf"bad\.jpg: .*{cause}"):
        load_image(tmp_path / "bad.jpg")


def test_missing_file_and_wrong_types_are_image_errors(tmp_path):
    for source, cause in [
        (tmp_path / "absent.jpg", r"absent\.jpg: No such file"),
        (tmp_path, "Is a directory"),
        (np.zeros((3, 8, 8), np.uint8), "shape"),
        (np.zeros((8, 8, 3)), "float64"),
        (np.zeros((0, 8, 3), np.uint8), "no pixels"),
        (None, "NoneType"),
    ]:
        with pytest.raises(ImageError, match=cause):
            load_image(source)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_pixel_limit_is_checked_from_the_header():
    assert read_image_size(create_png_header(16320, 12240)) == (16320, 12240)
    for side in (20_001, 100_000):
        with pytest.raises(ImageTooLargeError, match="400,000,000 pixels"):
            read_image_size(create_png_header(side, side))


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF"]), st.floats(0, 0.95))
def test_truncation_anywhere_is_an_image_error(image_format, share):
    content = encode_image(draw_noise(48, 48), image_format)
    with pytest.raises(ImageError):
        load_image(content[: int(len(content) * share)])
