"""The live view, on a camera stream served on loopback."""

import io
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

import schemathesis
from PIL import Image
from playwright.sync_api import expect

from crowdtally.scenes.scene import build_scene
from crowdtally.video import records
from crowdtally.video.cameras import Camera
from crowdtally.web import live
from crowdtally.web.live import LiveView
from tests.scenes.helpers import create_rectangle
from tests.video.helpers import (
    SIZE,
    FakeCounter,
    StreamServer,
    assert_no_secrets,
    draw_frame,
    wait_until,
    write_series_video,
)
from tests.web.helpers import run_server

ALERT = {"people_per_m2": 2, "duration_seconds": 0}
SCENE = build_scene(
    {"zones": [{"name": "<i>gate", "polygon": create_rectangle(0, 0, *SIZE), "area_m2": 10, "alert": ALERT}]}
)


@contextmanager
def serve_stream():
    """Yield a stream that shows 30 people, and a client of a server that monitors it."""
    with StreamServer() as stream:
        stream.draw_frame = lambda index: draw_frame(30, seed=index)
        camera = Camera(name="north", source=stream.url, scene=SCENE, sample_interval_seconds=0.1)
        with run_server(live_view=LiveView([camera], FakeCounter())) as client:
            yield stream, client


def wait_for_status(client, status, index=0):
    return wait_until(lambda: (camera := client.get("/cameras").json()[index])["status"] == status and camera)


def test_lost_stream_is_a_gap_that_keeps_its_alert():
    with serve_stream() as (stream, client):
        assert wait_for_status(client, "ok")["record"]["zones"]["<i>gate"]["people_per_m2"] == 3
        response = client.get("/cameras")
        assert_no_secrets(response.text)
        schemathesis.openapi.from_dict(client.get("/openapi.json").json())["/cameras"]["GET"].validate_response(
            response
        )
        stream.stop_server()
        camera = wait_for_status(client, "lost")
        assert_no_secrets(str(camera))
        assert [curve["values"][-2:] for curve in camera["curves"]] == [[30, None], [3, None]]
        assert "count" not in camera["record"]
        assert len(camera["record"]["active_alerts"]) == 1
        assert Image.open(io.BytesIO(client.get("/cameras/0/frame").content)).size == SIZE
        assert [client.get(f"/cameras/{index}/frame").status_code for index in (1, -1)] == [404, 404]


def test_history_is_bounded_and_a_failed_camera_names_its_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "HISTORY_LENGTH", 3)
    paths = [write_series_video(tmp_path / "clip.mp4", [5, 6, 7, 8, 9]), tmp_path / "missing.mp4"]
    cameras = [Camera(name=path.stem, source=str(path)) for path in paths]
    with run_server(live_view=LiveView(cameras, FakeCounter())) as client:
        assert wait_for_status(client, "ended")["curves"][0]["values"] == [7, 8, 9]
        assert "missing.mp4" in wait_for_status(client, "failed", index=1)["error"]


def test_page_shows_the_frame_the_curves_and_the_alert(open_page):
    with serve_stream() as (stream, client):
        page = open_page(client)
        expect(page.locator(".badge")).to_have_text("Live")
        expect(page.locator(".camera img")).to_have_js_property("naturalWidth", SIZE[0])
        expect(page.locator(".alerts")).to_have_text("Alert: <i>gate: people per m² reached 2")
        expect(page.locator("figure.alerting .value")).to_contain_text("3.00 per m²")
        expect(page.locator("figure.alerting .series[d*=L]")).to_have_count(1)
        stream.stop_server()
        expect(page.locator(".badge")).to_have_text("No signal")
        expect(page.locator("figure .value")).to_have_text(["no current figure"] * 2)
    expect(page.locator("#live-error")).to_contain_text("These figures are out of date")


def test_page_labels_every_status():
    statuses = get_args(live.Status.__value__)
    assert set(get_args(records.Status.__value__)) < set(statuses)
    script = (Path(live.__file__).parent / "static/scripts/live-view.js").read_text(encoding="utf-8")
    assert [status for status in statuses if f'\n  {status}: "' not in script] == []
