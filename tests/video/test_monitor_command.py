import csv
import json
import signal
import subprocess
import sys
from urllib.request import urlopen

import av
import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from crowdtally.example import draw_crowd
from crowdtally.inference.counter import CrowdCounter
from crowdtally.video import cameras
from tests.video.helpers import (
    FakeCounter,
    StreamServer,
    WebhookServer,
    assert_no_secrets,
    draw_frame,
    wait_until,
    write_series_video,
    write_video,
)

ZONE_NAME = r"=gate $\frac{$"
SCENE = f"""
[[zones]]
name = '{ZONE_NAME}'
polygon = [[0, 0], [80, 0], [80, 96], [0, 96]]
area_m2 = 10
alert = {{ people_per_m2 = 4.0, duration_seconds = 1 }}
"""
SERIES = [10, 20, 30, 40, 50, 60, None, None, 38, 20, 20]


@pytest.fixture
def fake_counter(monkeypatch):
    monkeypatch.setattr("crowdtally.inference.counter.CrowdCounter", FakeCounter)


@pytest.fixture
def clip_arguments(tmp_path, fake_counter):
    (tmp_path / "scene.toml").write_text(SCENE)
    return "monitor", write_series_video(tmp_path / "clip.mp4", SERIES), "--scene", tmp_path / "scene.toml"


def parse_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_json_series(run_cli, clip_arguments):
    result = run_cli(*clip_arguments, "--json")
    lines = parse_lines(result.stdout)
    assert result.exit_status == 0
    assert [(line["timestamp"], line.get("count")) for line in lines] == list(enumerate(SERIES))
    assert not {"points", "point_scores", "time_utc"} & lines[0].keys()
    assert [(line["timestamp"], event["type"]) for line in lines for event in line["events"]] == [
        (4, "alert_raised"),
        (6, "camera_blank"),
        (8, "camera_recovered"),
        (10, "alert_cleared"),
    ]
    assert [line["zones"][ZONE_NAME]["trend_people_per_minute"] for line in lines[:6]] == [None] * 5 + [600]
    assert "peak 60 people at 0:00:05.0" in result.stderr and "gaps: 1 (2.0 s)" in result.stderr


def test_csv_plot_and_annotated_video(run_cli, clip_arguments, tmp_path):
    csv_path, plot_path, video_path = (tmp_path / "out" / name for name in ("a.csv", "a.png", "a.mp4"))
    result = run_cli(*clip_arguments, "--csv", csv_path, "--plot", plot_path, "--output-video", video_path)
    assert result.exit_status == 0 and "0:00:04.0  alert raised" in result.stdout
    rows = read_rows(csv_path)
    assert [row[f"'{ZONE_NAME}.people_per_m2"] for row in rows] == [
        str(value / 10) if value else "" for value in SERIES
    ]
    assert (rows[6]["count"], rows[6]["status"]) == ("", "blank")
    with Image.open(plot_path) as plot:
        assert plot.height > 600  # a panel of counts and one of densities
    with av.open(video_path) as container:
        assert [frame.time for frame in container.decode(video=0)] == list(range(len(SERIES)))
    assert len(list(csv_path.parent.iterdir())) == 3


def test_one_person_is_singular(run_cli, fake_counter, tmp_path):
    result = run_cli("monitor", write_series_video(tmp_path / "a.mp4", [1]))
    assert "1 person (" in result.stdout and "peak 1 person at" in result.stderr


def test_duration_and_sample_interval(run_cli, clip_arguments):
    result = run_cli(*clip_arguments, "--json", "--duration", 5, "--sample-interval", 2)
    assert [line["count"] for line in parse_lines(result.stdout)] == [10, 30, 50]


def test_frame_counts_as_the_same_photo(run_cli, tmp_path):
    photo, _ = draw_crowd(head_count=60, width=448, height=480)
    path = write_video(
        tmp_path / "phone.mov",
        [np.ascontiguousarray(np.rot90(photo))],
        codec="png",
        pixel_format="rgb24",
        configure=lambda stream: stream.set_display_rotation(-90),
    )
    (line,) = parse_lines(run_cli("monitor", path, "--json").stdout)
    assert (line["width"], line["height"]) == photo.size
    assert line["count"] == pytest.approx(CrowdCounter().count_image(photo).count, rel=1e-4)


def test_real_clip(run_cli, data_directory):
    result = run_cli("monitor", data_directory / "video/people-walking.mp4", "--json", "--sample-interval", 4)
    lines = parse_lines(result.stdout)
    assert [line["timestamp"] for line in lines] == [0, 4, 8, 12]
    assert all(15 < line["count"] < 80 for line in lines)


@pytest.mark.parametrize(("options", "expected_gap_count"), [((), 0), (("--freeze-timeout", 3), 3)])
def test_still_recording_is_frozen_only_on_request(run_cli, fake_counter, tmp_path, options, expected_gap_count):
    path = write_video(tmp_path / "a.mkv", [draw_frame(9)] * 6, timestamps=range(6), codec="ffv1")
    assert run_cli("monitor", path, *options).stdout.count("no count: camera frozen") == expected_gap_count


def test_camera_file_with_a_missing_recording(run_cli, clip_arguments, tmp_path):
    write_series_video(tmp_path / "other.mkv", [7, 8])
    (tmp_path / "site.toml").write_text(
        '[[cameras]]\nname = "a/b"\nsource = "clip.mp4"\nscene = "scene.toml"\nsample_interval_seconds = 5\n'
        '[[cameras]]\nname = "south"\nsource = "other.mkv"\n'
        '[[cameras]]\nname = "east"\nsource = "missing.mp4"\n'
    )
    outputs = "--csv", tmp_path / "all.csv", "--output-video", tmp_path / "out.mkv", "--plot", tmp_path / "all.svg"
    result = run_cli("monitor", tmp_path / "site.toml", *outputs)
    assert result.exit_status == 1 and "missing.mp4): No such file" in result.stderr
    counts = sorted((row["camera"], float(row["count"])) for row in read_rows(tmp_path / "all.csv"))
    assert counts == [("a/b", 10), ("a/b", 20), ("a/b", 60), ("south", 7), ("south", 8)]
    assert sorted(path.name for path in tmp_path.glob("out-*")) == ["out-a_b.mkv", "out-south.mkv"]


@pytest.mark.parametrize("content", [b"", b"not a video" * 100])
def test_invalid_file_leaves_existing_outputs(run_cli, fake_counter, tmp_path, content):
    (tmp_path / "bad.mp4").write_bytes(content)
    (tmp_path / "old.csv").write_text("earlier results")
    result = run_cli("monitor", tmp_path / "bad.mp4", "--csv", tmp_path / "old.csv", "--overwrite")
    assert result.exit_status == 1 and "bad.mp4: not a video" in result.stderr
    assert (tmp_path / "old.csv").read_text() == "earlier results"


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--output-video", "clip.mp4", "it is an input"),
        ("--csv", "scene.toml", "it is an input"),
        ("--plot", "plot.txt", "suffix"),
        ("--csv", "clip.mp4/series.csv", "series.csv: "),
        ("--webhook", "hunter2", "must be an http"),
        ("--timeout", "0", "timeout_seconds"),
    ],
)
def test_usage_errors(run_cli, clip_arguments, tmp_path, monkeypatch, option, value, message):
    monkeypatch.chdir(tmp_path)
    result = run_cli(*clip_arguments, option, value)
    assert (result.exit_status, result.stdout) == (2, "") and message in result.stderr
    assert_no_secrets(result.stderr)


def test_source_that_never_connects_is_an_error(run_cli, fake_counter, monkeypatch):
    monkeypatch.setattr(cameras, "STARTUP_TIMEOUT_SECONDS", 0.2)
    with StreamServer() as server:
        server.status_code = 404
        result = run_cli("monitor", server.url, "--json")
    assert result.exit_status == 1 and f"http://127.0.0.1:{server.port}: no frame was received" in result.stderr
    assert_no_secrets(result.stdout + result.stderr)


def test_live_csv_is_appended_and_never_replaced(run_cli, fake_counter, clip_arguments, tmp_path):
    path = tmp_path / "live.csv"
    with StreamServer() as server:
        path.write_text("other,columns\n")
        assert "not an earlier output" in run_cli("monitor", server.url, "--csv", path).stderr
        path.write_text("")
        for _ in range(2):
            run_cli("monitor", server.url, "--csv", path, "--duration", 1.5, "--sample-interval", 60)
        assert "holds a live camera's rows" in run_cli(*clip_arguments, "--csv", path, "--overwrite").stderr
        assert (
            "columns differ" in run_cli("monitor", server.url, *clip_arguments[2:], "--csv", path, "--overwrite").stderr
        )
    assert [row["timestamp"] for row in read_rows(path)] == ["0.0", "0.0"]
    for _ in range(2):
        assert run_cli(*clip_arguments, "--csv", tmp_path / "recording.csv").exit_status == 0
    assert len(read_rows(tmp_path / "recording.csv")) == len(SERIES)


def test_webhook_failure_is_reported(run_cli, clip_arguments, monkeypatch):
    monkeypatch.setattr("crowdtally.video.outputs.webhook.CLOSE_TIMEOUT_SECONDS", 1.5)
    with WebhookServer([500] * 20) as server:
        result = run_cli(*clip_arguments, "--json", "--webhook", server.url)
    assert result.exit_status == 1 and len(parse_lines(result.stdout)) == len(SERIES)
    assert "HTTP status 500" in result.stderr and "4 of 4 events were not delivered" in result.stderr
    assert_no_secrets(result.stderr)


def read_metrics(url):
    with urlopen(url) as response:
        families = text_string_to_metric_families(response.read().decode())
        return {sample.name.removeprefix("crowdtally_"): sample.value for item in families for sample in item.samples}


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGTERM")
def test_live_process_from_start_to_sigterm(tmp_path):
    (tmp_path / "scene.toml").write_text(SCENE)
    with StreamServer("mpegts") as server, WebhookServer() as webhook:
        command = [sys.executable, "-m", "crowdtally", "monitor", server.url, "--webhook", webhook.url, "--json"]
        command += ["--metrics-port", "0", "--scene", "scene.toml", "--scale", "1", "--sample-interval", "0.2"]
        command += ["--csv", "a.csv", "--plot", "a.svg", "--output-video", "a.mp4"]
        with subprocess.Popen(
            command, cwd=tmp_path, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as process:
            try:
                metrics_url = process.stderr.readline().split()[-1]
                wait_until(lambda: read_metrics(metrics_url)["camera_up"])
                assert {"count", "zone_people_per_m2", "alert_active"} <= read_metrics(metrics_url).keys()
                server.stop_server()
                wait_until(lambda: not read_metrics(metrics_url)["camera_up"])
                assert not {"count", "zone_count"} & read_metrics(metrics_url).keys()
                wait_until(lambda: any(row["status"] == "lost" for row in read_rows(tmp_path / "a.csv")))
                server.start_server()
                wait_until(lambda: read_metrics(metrics_url)["camera_up"])
                process.send_signal(signal.SIGTERM)
                stdout, stderr = process.communicate(timeout=60)
            finally:
                process.kill()
    assert process.returncode == 0 and "peak" in stderr
    event_types = [payload["type"] for payload in webhook.payloads if payload["type"].startswith("camera")]
    assert event_types == ["camera_lost", "camera_recovered"]
    with av.open(tmp_path / "a.mp4") as container:
        assert len(list(container.decode(video=0))) == len(parse_lines(stdout)) == len(read_rows(tmp_path / "a.csv"))
    assert_no_secrets(stdout + stderr + json.dumps(webhook.payloads))
    assert_no_secrets((tmp_path / "a.csv").read_text() + (tmp_path / "a.svg").read_text())
