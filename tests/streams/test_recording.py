from functools import partial

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from crowdtally.streams.recording import RecordingReader, SampleSchedule
from crowdtally.streams.sources import VideoError, open_container
from tests.video.helpers import SIZE, draw_frame, read_value, write_video

FRAMES = [draw_frame(index) for index in range(160)]
OPEN_GOP = {"x264-params": "keyint=20:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}


def create_reader(path, sample_interval=1.0):
    reopen = partial(open_container, str(path), 5)
    return RecordingReader(reopen(), reopen, sample_interval)


def read_samples(path, sample_interval=1.0):
    return list(create_reader(path, sample_interval).read_samples())


@pytest.mark.parametrize(
    ("name", "codec", "options", "is_selective"),
    [
        ("closed.mp4", "libx264", {"g": "18"}, True),
        ("long.mkv", "libx264", {}, True),
        ("open.mp4", "libx264", OPEN_GOP, True),
        ("open.ts", "libx264", OPEN_GOP, True),
        ("refresh.mp4", "libx264", {"x264-params": "keyint=20:intra-refresh=1"}, None),
        ("hevc.mp4", "libx265", {"x265-params": "keyint=20:log-level=none", "preset": "ultrafast"}, True),
        ("vp9.webm", "libvpx-vp9", {"g": "20", "cpu-used": "8"}, True),
        ("mpeg2.ts", "mpeg2video", {"bf": "2"}, True),
        ("reordered.avi", "libx264", {}, False),
        ("mpeg4.avi", "mpeg4", {"bf": "2"}, False),
        ("raw.h264", "libx264", {}, False),
    ],
)
def test_samples_equal_those_of_a_full_decode(tmp_path, name, codec, options, is_selective):
    path = write_video(tmp_path / name, FRAMES, codec=codec, options=options)
    with av.open(path) as container:
        expected_planes = [frame.to_ndarray() for frame in container.decode(video=0)]
    for interval, step in ((1.0, 25), (0.76, 19), (0, 1)):
        reader = create_reader(path, interval)
        container = reader.container
        samples = list(reader.decode_samples())
        assert [timestamp for timestamp, _ in samples] == pytest.approx(np.arange(0, 160, step) / 25)
        np.testing.assert_array_equal([frame.to_ndarray() for _, frame in samples], expected_planes[::step])
        assert not is_selective or reader.container is container
        reader.container.close()
    assert [read_value(sample.image) for sample in read_samples(path)] == list(range(0, 160, 25))


def test_variable_frame_rate(tmp_path):
    timestamps = [*np.arange(0, 1, 0.02), 1.3, 1.9, 5.5, 5.9, 6.0, 6.1]
    samples = read_samples(write_video(tmp_path / "a.mkv", FRAMES[:56], timestamps=np.add(timestamps, 100)))
    assert [(sample.timestamp, read_value(sample.image)) for sample in samples] == [
        (0, 0),
        (1.3, 50),
        (5.5, 52),
        (6, 54),
    ]


@given(st.lists(st.integers(1, 3000), max_size=60), st.sampled_from([100, 300, 1000]))
def test_schedule_takes_the_first_frame_of_each_interval(durations_ms, interval_ms):
    times_ms = np.cumsum([0, *durations_ms])
    schedule = SampleSchedule(interval_ms / 1000)
    accepted = [index for index, time_ms in enumerate(times_ms) if schedule.accept_timestamp(time_ms / 1000)]
    assert accepted == np.unique(times_ms // interval_ms, return_index=True)[1].tolist()


def test_timestamps_that_restart_continue(tmp_path):
    part = write_video(tmp_path / "part.ts", FRAMES[:100]).read_bytes()
    (tmp_path / "joined.ts").write_bytes(part + part)
    samples = list(create_reader(tmp_path / "joined.ts").decode_samples())
    assert [timestamp for timestamp, _ in samples] == pytest.approx(range(8), abs=0.05)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_display_matrix_is_applied(tmp_path, degrees, is_mirrored):
    upright = FRAMES[77]
    stored = np.ascontiguousarray(np.rot90(upright[:, ::-1] if is_mirrored else upright, -degrees // 90))
    path = write_video(
        tmp_path / "phone.mp4", [stored] * 2, configure=lambda stream: stream.set_display_rotation(degrees, is_mirrored)
    )
    assert np.abs(np.asarray(read_samples(path)[0].image, int) - upright).mean() < 5


def test_non_square_pixels_are_stretched(tmp_path):
    def set_aspect_ratio(stream):
        stream.codec_context.sample_aspect_ratio = 2

    stored = np.asarray(Image.fromarray(FRAMES[77]).resize((SIZE[0] // 2, SIZE[1])))
    (sample,) = read_samples(write_video(tmp_path / "anamorphic.mp4", [stored], configure=set_aspect_ratio))
    assert (sample.image.size, read_value(sample.image)) == (SIZE, 77)


@pytest.mark.parametrize("color_range", [1, 2])
@pytest.mark.parametrize(("colorspace", "colorspace_tag"), [("ITU709", 1), ("ITU601", 5)])
@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le"])
def test_color_range_and_matrix_are_applied(tmp_path, color_range, colorspace, colorspace_tag, pixel_format):
    frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), (230, 40, 20), np.uint8), format="rgb24")
    frame = frame.reformat(format=pixel_format, dst_colorspace=colorspace, dst_color_range=color_range)
    with av.open(tmp_path / "color.mkv", "w") as container:
        stream = container.add_stream("ffv1", rate=25, width=32, height=32, pix_fmt=pixel_format)
        stream.codec_context.color_range, stream.codec_context.colorspace = color_range, colorspace_tag
        container.mux(stream.encode(frame) + stream.encode())
    assert read_samples(tmp_path / "color.mkv")[0].image.getpixel((16, 16)) == pytest.approx((230, 40, 20), abs=2)


def test_truncated_file_yields_its_samples_and_then_fails(tmp_path):
    path = write_video(tmp_path / "cut.mkv", FRAMES)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    values = []
    with pytest.raises(VideoError, match=r"truncated: the frames end at .* of 6.4 s"):
        values.extend(read_value(sample.image) for sample in create_reader(path).read_samples())
    assert values[:2] == [0, 25]


def write_clip_from_mid_gop(path, codec, options):
    """Write frames 10 to 159 of a video with a keyframe every 60 frames, by copying its packets."""
    source_path = write_video(path.with_stem("whole"), FRAMES, codec=codec, options=options)
    with av.open(source_path) as source, av.open(path, "w") as clip:
        stream = clip.add_stream_from_template(source.streams.video[0])
        for packet in [packet for packet in source.demux() if packet.size][10:]:
            packet.stream = stream
            clip.mux(packet)
    return path


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("closed.ts", "libx264", {"g": "60", "sc_threshold": "0"}),
        ("closed.mp4", "libx264", {"g": "60", "sc_threshold": "0"}),
        ("open.mkv", "libx264", {"x264-params": "keyint=60:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}),
        ("hevc.ts", "libx265", {"x265-params": "keyint=60:scenecut=0:log-level=none", "preset": "ultrafast"}),
        ("mpeg2.ts", "mpeg2video", {"g": "60", "bf": "2", "sc_threshold": "1000000000"}),
        ("mpeg4.avi", "mpeg4", {"g": "60", "sc_threshold": "1000000000"}),
    ],
)
def test_clip_that_starts_within_a_gop_is_read_from_its_first_keyframe(tmp_path, name, codec, options):
    samples = read_samples(write_clip_from_mid_gop(tmp_path / name, codec, options))
    assert [(sample.timestamp, read_value(sample.image)) for sample in samples] == [
        (0, 60),
        (1, 85),
        (2, 110),
        (3, 135),
    ]


def test_truncated_clip_that_starts_within_a_gop_fails(tmp_path):
    path = write_clip_from_mid_gop(tmp_path / "cut.mkv", "libx264", {"g": "60", "sc_threshold": "0"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(VideoError, match="truncated"):
        read_samples(path)
