import base64
import json
import time
import traceback
from itertools import pairwise

import av
import pytest

from crowdtally.scenes.scene import build_scene
from crowdtally.streams import live
from crowdtally.streams.sources import VideoError, open_container
from crowdtally.video.cameras import Camera
from crowdtally.video.monitor import Monitor
from crowdtally.video.outputs.summary import CameraSummary
from tests.video.helpers import (
    SIZE,
    FakeCounter,
    LoopbackServer,
    StreamServer,
    assert_no_secrets,
    draw_frame,
    wait_until,
    write_series_video,
)

ALERT_SCENE = build_scene({"alert": {"count": 1, "duration_seconds": 0}})


@pytest.fixture(autouse=True)
def shorten_backoff(monkeypatch):
    monkeypatch.setattr(live, "INITIAL_BACKOFF_SECONDS", 0.05)


def create_monitor(url, records, counter=None, **settings):
    camera = Camera(
        **{"name": "north", "source": url, "sample_interval_seconds": 0.1, "timeout_seconds": 20} | settings
    )
    return Monitor([camera], counter or FakeCounter(), records.append)


def list_event_types(records):
    return [event["type"] for record in records for event in record.events]


def wait_for_status(records, status):
    wait_until(lambda: records and records[-1].status == status)


@pytest.mark.parametrize("stream_format", ["mpjpeg", "mpegts"])
def test_stream_is_cut_and_restarted(stream_format, capfd):
    records = []
    with StreamServer(stream_format) as server, create_monitor(server.url, records, scene=ALERT_SCENE):
        wait_until(lambda: len(records) >= 3)
        server.stop_server()
        wait_for_status(records, "lost")
        time.sleep(0.3)
        server.start_server()
        wait_for_status(records, "ok")
    assert list_event_types(records) == ["alert_raised", "camera_lost", "camera_recovered"]
    lines = [record.to_dict() for record in records]
    (gap,) = [line for line in lines if "count" not in line]
    assert gap["events"][0]["type"] == "camera_lost" and gap["active_alerts"]
    assert lines[0]["timestamp"] == 0 and all(line["time_utc"].endswith("Z") for line in lines)
    assert all(earlier["timestamp"] <= later["timestamp"] for earlier, later in pairwise(lines))
    assert all(earlier < later for earlier, later in pairwise(line["count"] for line in lines if "count" in line))
    assert_no_secrets(json.dumps(lines) + "".join(capfd.readouterr()))


@pytest.mark.parametrize("stream_format", ["mpjpeg", "mpegts"])
def test_slow_model_receives_the_newest_frame(stream_format):
    records, newest_indices = [], []

    class SlowCounter(FakeCounter):
        def count_image(self, image):
            start_index = server.frame_index
            wait_until(lambda: server.frame_index >= start_index + 13)  # 0.5 s of video
            newest_indices.append(server.frame_index)
            return super().count_image(image)

    with StreamServer(stream_format) as server, create_monitor(server.url, records, SlowCounter()):
        wait_until(lambda: len(records) >= 4)
    # A queue of frames would fall 12 further behind at each inference.
    assert records[3].measurement.result.count > newest_indices[2] - 10


@pytest.mark.parametrize("stream_format", ["mpjpeg", "mpegts"])
def test_stalled_connection_is_a_loss(stream_format):
    records = []
    with StreamServer(stream_format) as server, create_monitor(server.url, records, timeout_seconds=1):
        wait_for_status(records, "ok")
        server.is_stalled = True
        wait_for_status(records, "lost")
        wait_until(lambda: len(server.requests) > 1)
        assert list_event_types(records).count("camera_lost") == 1 and records[-1].status == "lost"
        server.is_stalled = False
        wait_for_status(records, "ok")
    assert list_event_types(records)[:2] == ["camera_lost", "camera_recovered"]
    index = [record.status for record in records].index("lost")
    loss, recovery = records[index : index + 2]
    assert recovery.events[0]["gap_seconds"] >= recovery.timestamp - loss.timestamp + 0.9  # includes the timeout


@pytest.mark.parametrize(("status", "value"), [("frozen", 500), ("blank", None)])
@pytest.mark.parametrize("stream_format", ["mpjpeg", "mpegts"])
def test_dead_picture_is_a_gap(status, value, stream_format):
    records = []
    with (
        StreamServer(stream_format) as server,
        create_monitor(server.url, records, scene=ALERT_SCENE, freeze_timeout_seconds=0.6, sample_interval_seconds=0),
    ):
        wait_for_status(records, "ok")
        server.draw_frame = lambda index: draw_frame(value)
        wait_until(lambda: [record.status for record in records[-5:]] == [status] * 5)
        server.draw_frame = draw_frame
        wait_for_status(records, "ok")
    assert list_event_types(records) == ["alert_raised", f"camera_{status}", "camera_recovered"]
    assert all(("count" in record.to_dict()) == (record.status == "ok") for record in records)


def test_recovery_time_includes_an_outage_before_the_first_frame():
    records = []
    with StreamServer() as server:
        server.status_code = 503
        with create_monitor(server.url, records):
            wait_until(lambda: len(server.requests) >= 4)
            outage_seconds = time.monotonic() - server.requests[0][0]
            server.status_code = 200
            wait_for_status(records, "ok")
    assert records[1].timestamp == 0 and records[1].events[0]["gap_seconds"] >= outage_seconds - 0.001
    summary = CameraSummary(Camera(name="north", source="a.mp4"))
    for record in records[:2]:
        summary.write_record(record)
    assert f"gaps: 1 ({records[1].events[0]['gap_seconds']:.1f} s)" in summary.format_lines()[0]


def test_stream_that_changes_shape_is_a_gap():
    records, scene = [], build_scene({"image_size": SIZE, "alert": {"count": 1, "duration_seconds": 0}})
    with StreamServer() as server, create_monitor(server.url, records, scene=scene):
        wait_for_status(records, "ok")
        for size, status in (((160, 160), "reshaped"), (SIZE, "ok")):
            server.size = size
            wait_for_status(records, status)
    assert list_event_types(records) == ["alert_raised", "camera_reshaped", "camera_recovered"]


def test_reconnection_backs_off_and_reports_one_loss():
    records = []
    with StreamServer() as server:
        server.status_code = 503
        with create_monitor(server.url, records):
            wait_until(lambda: len(server.requests) >= 5)
    times = [request_time for request_time, _ in server.requests]
    assert all(later - earlier >= 0.05 * 2**index for index, (earlier, later) in enumerate(pairwise(times)))
    assert list_event_types(records) == ["camera_lost"]


def test_credentials_reach_the_server_and_no_output(capfd, caplog):
    av.logging.set_level(av.logging.DEBUG)
    with StreamServer() as server, caplog.at_level(1), pytest.raises(VideoError, match="401") as error_info:
        server.status_code = 401
        original_handler = server.handle_request

        def request_authentication(handler):
            handler.end_headers = lambda: (
                handler.send_header("WWW-Authenticate", 'Basic realm="camera"'),
                type(handler).end_headers(handler),
            )
            original_handler(handler)

        server.handle_request = request_authentication
        open_container(server.url, 5)
    assert server.requests[-1][1] == "Basic " + base64.b64encode(b"admin:hunter2").decode()
    assert error_info.value.__context__ is None
    assert_no_secrets("".join([*traceback.format_exception(error_info.value), *capfd.readouterr(), caplog.text]))
    assert_no_secrets(repr(Camera(name="north", source=server.url)))


def test_pending_packets_are_bounded_without_keyframes(monkeypatch):
    monkeypatch.setattr(live, "MAX_PENDING_PACKETS", 3)
    with StreamServer("mpegts") as server:
        reader = live.LiveReader(open_container(server.url, 20), None, None, 20)
        lengths = set()
        wait_until(lambda: lengths.add(len(reader.pending)) or server.frame_index > 30)
        reader.stop_receiving()
    assert 1 <= max(lengths) <= 3


def test_file_served_over_http_is_sampled_once(tmp_path):
    content = write_series_video(tmp_path / "clip.mkv", [5, 6, 7]).read_bytes()

    class FileServer(LoopbackServer):
        def handle_request(self, handler):
            handler.send_response(200)
            handler.send_header("Content-Length", str(len(content)))
            handler.end_headers()
            handler.wfile.write(content)

    records = []
    with FileServer() as server, create_monitor(f"http://127.0.0.1:{server.port}/clip.mkv", records) as monitor:
        assert monitor.wait_until_finished(30)
    assert [(record.timestamp, record.measurement.result.count) for record in records] == [(0, 5), (1, 6), (2, 7)]


def test_cameras_are_independent():
    records = []
    with StreamServer() as north, StreamServer() as south:
        cameras = [
            Camera(name="north", source=north.url, sample_interval_seconds=0.05),
            Camera(name="south", source=south.url, sample_interval_seconds=0.05),
            Camera(name="square", source=north.url, scene=build_scene({"image_size": [100, 100]})),
        ]
        with Monitor(cameras, FakeCounter(), records.append) as monitor:
            wait_until(lambda: {record.camera_name for record in records} == {"north", "south"} and monitor.errors)
            south.stop_server()
            wait_until(lambda: "camera_lost" in list_event_types(records))
            wait_until(lambda: [record.camera_name for record in records[-3:]] == ["north"] * 3)
    assert [record.camera_name for record in records if record.status == "lost"] == ["south"]
    assert "different shape" in str(monitor.errors["square"])
    assert not any(thread.is_alive() for thread in monitor.threads)


def test_handler_exception_stops_the_monitor():
    with StreamServer() as server:
        monitor = Monitor([Camera(name="north", source=server.url)], FakeCounter(), lambda record: 1 / 0)
        with monitor, pytest.raises(ZeroDivisionError):
            monitor.wait_until_finished(30)
