from functools import partial
from itertools import islice

import av
import pytest
from PIL import Image

from crowdtally.streams.live import LiveReader
from crowdtally.streams.sources import VideoError, is_recording, open_container, select_video_stream
from crowdtally.video.cameras import Camera
from tests.streams.helpers import (
    SMALL_SIZE,
    FileServer,
    read_samples,
    read_values,
    write_master_playlist,
    write_rendition,
)
from tests.video.helpers import SIZE, add_stream, assert_no_secrets, draw_frame, read_value, wait_until


def assert_largest_rendition(samples):
    assert [(sample.image.size, read_value(sample.image)) for sample in samples] == [(SIZE, 0), (SIZE, 25), (SIZE, 50)]


def test_local_master_playlist_is_read_at_its_largest_rendition(tmp_path):
    assert_largest_rendition(read_samples(write_master_playlist(tmp_path)))


def test_only_the_largest_rendition_is_downloaded(tmp_path):
    (tmp_path / "cdn").mkdir()
    write_master_playlist(tmp_path / "cdn")
    with FileServer(tmp_path) as server:
        server.redirects["watch"] = "cdn/master.m3u8"
        assert_largest_rendition(read_samples(server.get_url("watch")))
    assert not [name for name in server.requested_names if "small" in name or "medium" in name]


def test_renditions_without_a_declared_resolution_are_only_probed(tmp_path):
    write_master_playlist(tmp_path, has_resolutions=False)
    with FileServer(tmp_path) as server:
        assert_largest_rendition(read_samples(server.get_url("master.m3u8")))
    assert not {"small2.ts", "medium2.ts"} & set(server.requested_names)


@pytest.mark.parametrize("header", ["#EXTM3U\n", "#EXTM3U\n#EXT-X-PLAYLIST-TYPE:EVENT\n"])
def test_live_playlist_is_reloaded(tmp_path, header):
    write_master_playlist(tmp_path)
    playlist = (tmp_path / "large.m3u8").read_text().replace("#EXT-X-ENDLIST\n", "").replace("#EXTM3U\n", header)
    (tmp_path / "large.m3u8").write_text(playlist.rpartition("#EXTINF")[0])
    with FileServer(tmp_path) as server, open_container(server.get_url("master.m3u8"), 30) as container:
        assert not is_recording(container)
        (tmp_path / "large.m3u8").write_text(playlist)
        frames = islice(container.decode(select_video_stream(container)), 55)
        assert [read_value(frame.to_image()) for frame in frames] == list(range(55))


@pytest.mark.parametrize("layout", ["fmp4", "byte ranges", "encrypted"])
def test_segment_layouts(tmp_path, layout):
    (tmp_path / "secret.key").write_bytes(bytes(range(16)))
    (tmp_path / "key_info").write_text(f"secret.key\n{tmp_path / 'secret.key'}\n")
    options = {
        "fmp4": {"hls_segment_type": "fmp4"},
        "byte ranges": {"hls_flags": "single_file"},
        "encrypted": {"hls_key_info_file": str(tmp_path / "key_info")},
    }[layout]
    write_rendition(tmp_path / "gate é.m3u8", **options).rename(tmp_path / "a.m3u8")
    with FileServer(tmp_path) as server:
        assert read_values(server.get_url("a.m3u8")) == [0, 25, 50]


@pytest.mark.parametrize("index", [0, 1, 2])
def test_missing_segment_is_an_error(tmp_path, capfd, index):
    write_rendition(tmp_path / "a.m3u8")
    (tmp_path / f"a{index}.ts").unlink()
    with FileServer(tmp_path) as server, pytest.raises(VideoError, match="404 Not Found") as error_info:
        read_values(server.get_url("a.m3u8"))
    assert_no_secrets(str(error_info.value))
    assert capfd.readouterr().err == ""


def test_served_playlist_cannot_name_a_local_file(tmp_path):
    playlist = write_rendition(tmp_path / "a.m3u8")
    playlist.write_text(playlist.read_text().replace("a0.ts", (tmp_path / "a0.ts").as_uri()))
    with FileServer(tmp_path) as server, pytest.raises(VideoError, match="not at an HTTP URL"):
        read_values(server.get_url("a.m3u8"))


def write_streams(path, sizes, cover_disposition=None):
    """Write a video stream for each size, after a larger cover picture unless `cover_disposition` is None."""
    with av.open(path, "w") as container:
        cover = None if cover_disposition is None else add_stream(container, (320, 192), "mjpeg", {}, "yuvj420p")
        streams = [add_stream(container, size, "libx264", {"preset": "ultrafast"}) for size in sizes]
        if cover:
            cover.disposition = av.stream.Disposition(cover_disposition)
            container.mux(cover.encode(av.VideoFrame.from_image(Image.new("RGB", (320, 192)))) + cover.encode())
        for stream, size in zip(streams, sizes, strict=True):
            for index in range(75):
                container.mux(stream.encode(av.VideoFrame.from_image(Image.fromarray(draw_frame(index)).resize(size))))
            container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "cover_disposition"),
    [("a.ts", None), ("a.mkv", 0), ("a.mp4", 0), ("a.mp4", av.stream.Disposition.attached_pic)],
)
def test_largest_stream_that_is_no_cover_picture_is_read(tmp_path, name, cover_disposition):
    assert_largest_rendition(read_samples(write_streams(tmp_path / name, [SMALL_SIZE, SIZE], cover_disposition)))


def test_srt_is_refused():
    with pytest.raises(ValueError, match="the URL scheme 'srt' is not one of"):
        Camera(name="gate", source="srt://camera.invalid:9000")


def test_live_playlist_that_fails_is_a_loss_and_is_reopened(tmp_path, capfd):
    write_master_playlist(tmp_path)
    playlist = tmp_path / "large.m3u8"
    playlist.write_text(playlist.read_text().replace("#EXT-X-ENDLIST\n", ""))
    with FileServer(tmp_path) as server:
        reopen = partial(open_container, server.get_url("master.m3u8"), 30)
        reader = LiveReader(reopen(), reopen, None, 30)
        assert wait_until(reader.read_newest_frame).image.size == SIZE
        playlist.rename(tmp_path / "hidden")
        assert wait_until(reader.pop_loss_cause) == "Server returned 404 Not Found"
        (tmp_path / "hidden").rename(playlist)
        assert wait_until(reader.read_newest_frame).image.size == SIZE
        reader.stop_receiving()
    assert capfd.readouterr().err == ""
