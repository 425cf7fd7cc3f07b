import av
import numpy as np
import pytest
from av.codec.context import Flags
from av.video.reformatter import ColorPrimaries, ColorTrc
from PIL import Image

from crowdtally.example import draw_crowd
from crowdtally.inference.counter import CrowdCounter
from crowdtally.streams.deinterlacing import find_combing
from crowdtally.streams.tone_mapping import map_to_sdr
from tests.streams.helpers import read_samples
from tests.video.helpers import MILLISECOND, add_stream, draw_frame, write_video

BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])


@pytest.fixture(scope="module")
def crowd():
    return np.asarray(draw_crowd(60, 464, 352)[0])


@pytest.fixture(scope="module")
def counter():
    return CrowdCounter()


def weave_fields(pixels, shift):
    """Return a frame whose odd rows show `pixels` after a pan of `shift` pixels."""
    woven = pixels.copy()
    woven[1::2] = np.roll(pixels, shift, axis=1)[1::2]
    return woven


def write_interlaced_video(path, pixels, field_order, codec="libx264", configure=None):
    """Subsample each field's chroma separately, as a camera does. `field_order` None leaves the frames unflagged."""
    fields = [av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels[row::2]), format="rgb24") for row in (0, 1)]
    frame = av.VideoFrame(*pixels.shape[1::-1], "yuv420p")
    for row, field in enumerate(fields):
        for source, target in zip(field.reformat(format="yuv420p").planes, frame.planes, strict=True):
            source_rows, target_rows = (
                np.frombuffer(plane, np.uint8).reshape(plane.height, -1) for plane in (source, target)
            )
            target_rows[row::2, : source.width] = source_rows[:, : source.width]
    with av.open(path, "w") as container:
        options = {"crf": "12"} if codec == "libx264" else {"qmin": "2", "qmax": "2"}
        stream = add_stream(container, pixels.shape[1::-1], codec, options)
        if configure:
            configure(stream)
        if field_order:
            stream.codec_context.flags |= Flags.interlaced_dct | Flags.interlaced_me
            graph = av.filter.Graph()
            graph.link_nodes(
                graph.add_buffer(template=stream, time_base=MILLISECOND),
                graph.add("setfield", field_order),
                graph.add("buffersink"),
            )
            graph.vpush(frame)
            frame = graph.vpull()
        container.mux(stream.encode(frame) + stream.encode())
    with av.open(path) as container:
        assert next(container.decode(video=0)).interlaced_frame == bool(field_order)
    return path


def measure_error(image, expected):
    return np.abs(np.asarray(image, float) - np.asarray(expected)).mean()


@pytest.mark.parametrize(
    ("name", "codec", "field_order"),
    [("a.mp4", "libx264", "tff"), ("a.mpg", "mpeg2video", "bff"), ("a.mp4", "libx264", None)],
)
def test_panning_interlaced_video_counts_as_its_progressive_version(tmp_path, crowd, counter, name, codec, field_order):
    woven = weave_fields(crowd, 8)
    expected = counter.count_image(Image.fromarray(crowd)).count
    assert counter.count_image(Image.fromarray(woven)).count < 0.8 * expected
    (sample,) = read_samples(write_interlaced_video(tmp_path / name, woven, field_order, codec))
    assert counter.count_image(sample.image).count == pytest.approx(expected, rel=0.1)


def test_fields_are_separated_before_rotation_and_stretching(tmp_path):
    def configure_stream(stream):
        stream.codec_context.sample_aspect_ratio = 2
        stream.set_display_rotation(90)

    pixels = draw_frame(0)[16:]
    woven = weave_fields(pixels, 11)
    (sample,) = read_samples(write_interlaced_video(tmp_path / "a.mp4", woven, "tff", configure=configure_stream))
    expected = Image.fromarray(pixels).resize((320, 80)).transpose(Image.Transpose.ROTATE_90)
    assert measure_error(sample.image, expected) < 5


def test_deinterlacing_keeps_the_colour_matrix_and_range(tmp_path):
    def configure_stream(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = 1, 2

    images = []
    for shift in (0, 32):
        pixels = np.tile(np.repeat(np.uint8([(200, 30, 30), (90, 220, 160)]), 32, axis=0), (64, 2, 1))
        path = write_interlaced_video(
            tmp_path / "a.mp4", weave_fields(pixels, shift), "tff", configure=configure_stream
        )
        images.append(read_samples(path)[0].image)
    assert measure_error(*images) < 2


@pytest.mark.parametrize("is_flagged", [False, True])
def test_only_moving_regions_lose_resolution(crowd, is_flagged):
    pixels = crowd.copy()
    assert find_combing(Image.fromarray(pixels), is_flagged) is None
    pixels[:, :100] = weave_fields(crowd, 8)[:, :100]
    mask = np.asarray(find_combing(Image.fromarray(pixels), is_flagged))
    assert mask[:, :100].mean() > 200
    assert not mask[:, 200:].any()


def test_noise_is_not_combing():
    noise = np.random.default_rng(0).normal(128, 25, (480, 640)).clip(0, 255).astype(np.uint8)
    assert find_combing(Image.fromarray(noise), is_flagged=False) is None


def encode_hdr(pixels, color_trc):
    """Return the BT.2100 signal of SDR `pixels`, with white at 203 nits."""
    nits = 203 * (pixels / 255) ** 2.4 @ BT709_TO_BT2020.T
    if color_trc == ColorTrc.SMPTE2084:
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    scene = nits / 1000 * (np.maximum(nits @ [0.2627, 0.678, 0.0593], 1e-6)[..., None] / 1000) ** (-1 / 6)
    logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-6)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)


def read_hdr_signal(path, signal, color_trc):
    frame = av.VideoFrame.from_ndarray((signal * 65535).round().astype(np.uint16), format="rgb48le")
    frame = frame.reformat(format="yuv420p10le", dst_colorspace="BT2020", dst_color_range=1)
    with av.open(path, "w") as container:
        stream = add_stream(container, signal.shape[1::-1], "libx264", {"qp": "12"}, "yuv420p10le")
        encoder = stream.codec_context
        encoder.colorspace, encoder.color_primaries, encoder.color_trc = 9, ColorPrimaries.BT2020, color_trc
        container.mux(stream.encode(frame) + stream.encode())
    return read_samples(path)[0].image


@pytest.mark.parametrize("color_trc", [ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67])
def test_hdr_video_matches_its_sdr_version(tmp_path, crowd, counter, color_trc):
    (expected,) = read_samples(write_video(tmp_path / "sdr.mp4", [crowd], options={"qp": "0"}))
    image = read_hdr_signal(tmp_path / "hdr.mp4", encode_hdr(crowd, color_trc), color_trc)
    assert measure_error(image, expected.image) < 4
    assert counter.count_image(image).count == pytest.approx(counter.count_image(expected.image).count, rel=0.05)


def test_highlights_are_compressed_and_not_clipped(tmp_path):
    signal = np.tile(np.repeat([0.58, 0.65, 0.75], 16)[:, None], (16, 1, 3))  # 200, 390 and 980 nits
    image = read_hdr_signal(tmp_path / "a.mp4", signal, ColorTrc.SMPTE2084)
    white, highlight, peak = (image.getpixel((x, 8))[1] for x in (8, 24, 40))
    assert 220 < white < highlight < peak < 255


@pytest.mark.parametrize("color_trc", [ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67])
def test_grey_ramp_stays_monotonic(color_trc):
    ramp = map_to_sdr(Image.linear_gradient("L").convert("RGB"), color_trc, ColorPrimaries.BT2020)
    assert np.diff(np.asarray(ramp, int)[:, 0], axis=0).min() >= 0
