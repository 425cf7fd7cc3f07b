"""Live outputs on a disk that fails, and after a restart or a kill."""

import csv
import errno
import io
import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import av
import pytest

from crowdtally.files import OutputGuard
from crowdtally.video.cameras import Camera
from crowdtally.video.outputs import series_csv
from crowdtally.video.outputs.dispatch import MonitorOutputs
from crowdtally.video.records import Record
from tests.video.helpers import FakeCounter, StreamServer, WebhookServer, create_image, write_series_video

CAMERA = Camera(name="gate", source="http://127.0.0.1/stream")
needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


def create_record(timestamp):
    return Record("gate", timestamp, datetime.now(UTC), "blank", [], [], create_image(timestamp))


def read_timestamps(path):
    with path.open(newline="") as file:
        return [int(row["timestamp"]) for row in csv.DictReader(file)]


def count_frames(path):
    with av.open(path) as container:
        return len(list(container.decode(video=0)))


@pytest.fixture
def fake_counter(monkeypatch):
    monkeypatch.setattr("crowdtally.inference.counter.CrowdCounter", FakeCounter)


def test_rows_are_written_whole_and_in_order_once_the_disk_has_space(tmp_path, monkeypatch, capsys):
    class LimitedFile(io.FileIO):
        free_bytes = 200

        def write(self, content):
            if not LimitedFile.free_bytes:
                raise OSError(errno.ENOSPC, "No space left on device")
            size = super().write(content[: LimitedFile.free_bytes])
            LimitedFile.free_bytes -= size
            return size

    monkeypatch.setattr(series_csv.io, "FileIO", LimitedFile)
    with MonitorOutputs([CAMERA], as_json=True) as outputs:
        outputs.add_file_writers(OutputGuard(), tmp_path / "a.csv", None, None, blur_heads=False)
        for timestamp in range(8):
            LimitedFile.free_bytes += 10_000 * (timestamp == 6)
            outputs.write_record(create_record(timestamp))
    assert read_timestamps(tmp_path / "a.csv") == list(range(8)) and not outputs.has_failed
    assert capsys.readouterr().err.count("a.csv: cannot be written: No space left") == 1


def test_rotated_csv_starts_again_with_a_header(tmp_path):
    writer = series_csv.SeriesCsvWriter(tmp_path / "a.csv", [CAMERA], OutputGuard())
    writer.write_record(create_record(0))
    (tmp_path / "a.csv").rename(tmp_path / "old.csv")
    writer.write_record(create_record(1))
    writer.close()
    assert (read_timestamps(tmp_path / "old.csv"), read_timestamps(tmp_path / "a.csv")) == ([0], [1])


@needs_full_device
def test_alerts_continue_while_the_csv_fails(run_cli, fake_counter, tmp_path):
    (tmp_path / "scene.toml").write_text("alert = { count = 1, duration_seconds = 0.3 }")
    with StreamServer() as server, WebhookServer() as webhook:
        options = "--scene", tmp_path / "scene.toml", "--webhook", webhook.url, "--sample-interval", 0.1
        result = run_cli("monitor", server.url, "--csv", "/dev/full", "--duration", 3, *options)
    assert "alert_raised" in [payload["type"] for payload in webhook.payloads]
    assert result.exit_status == 1 and "error: /dev/full: cannot be written: No space left" in result.stderr


@needs_full_device
def test_failed_csv_of_a_recording_names_the_file(run_cli, fake_counter, tmp_path):
    result = run_cli("monitor", write_series_video(tmp_path / "a.mp4", [1, 2]), "--csv", "/dev/full")
    assert result.exit_status == 1 and "/dev/full: cannot be written: No space left" in result.stderr


def test_live_video_continues_in_a_new_file_after_a_failure(tmp_path, monkeypatch, capsys):
    def fail_rendering(*arguments, **options):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr("crowdtally.video.outputs.annotation.RETRY_INTERVAL_SECONDS", 0)
    with MonitorOutputs([CAMERA], as_json=True) as outputs:
        outputs.add_file_writers(OutputGuard(), None, None, tmp_path / "a.mkv", blur_heads=False)
        for timestamp in range(6):
            with monkeypatch.context() as patch:
                if timestamp == 2:
                    patch.setattr("crowdtally.video.outputs.annotation.render_record", fail_rendering)
                outputs.write_record(create_record(timestamp))
    assert sorted(map(count_frames, tmp_path.iterdir())) == [2, 3]
    assert outputs.has_failed and "a.mkv: cannot be written: Input/output error" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["live.mp4", "live.mkv"])
def test_live_recording_survives_a_kill_and_is_never_replaced(run_cli, fake_counter, tmp_path, name):
    path = tmp_path / "out" / name
    with StreamServer() as server:
        arguments = ["monitor", server.url, "--json", "--sample-interval", "0.1", "--output-video", str(path)]
        with subprocess.Popen([sys.executable, "-m", "crowdtally", *arguments], stdout=subprocess.PIPE) as process:
            try:
                assert [json.loads(process.stdout.readline()) for _ in range(6)]
            finally:
                process.kill()
        assert count_frames(path) >= 3
        content = path.read_bytes()
        result = run_cli(*arguments, "--duration", 2, "--overwrite")
    (new_path,) = set(path.parent.iterdir()) - {path}
    assert str(new_path) in result.stderr and count_frames(new_path) == len(result.stdout.splitlines())
    clip_path = write_series_video(tmp_path / "clip.mp4", [1, 2])
    for option in ("--output-video", "--csv"):
        assert "is a live recording" in run_cli("monitor", clip_path, option, path, "--overwrite").stderr
    assert path.read_bytes() == content
