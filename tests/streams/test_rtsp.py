"""RTSP, RTSPS and RTMPS against MediaMTX on loopback."""

import json
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress

import av
import pytest

from crowdtally.streams.sources import VideoError, open_container
from crowdtally.video.cameras import Camera
from crowdtally.video.monitor import Monitor
from tests.streams.helpers import create_identity
from tests.video.helpers import SIZE, FakeCounter, add_stream, assert_no_secrets, draw_frame, read_value, wait_until

pytestmark = pytest.mark.skipif(not shutil.which("mediamtx"), reason="mediamtx is not on PATH")


def find_free_ports(names):
    with ExitStack() as stack:
        return {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}


class MediaServer:
    """MediaMTX, and a thread that publishes frames that show `value`."""

    def __init__(self, directory, identity):
        self.directory, self.value = directory, 40
        self.ports = find_free_ports(["rtsp", "rtsps", "rtmps"])
        user = {"user": "admin", "pass": "hunter2", "permissions": [{"action": "publish"}, {"action": "read"}]}
        settings = dict.fromkeys(["hls", "webrtc", "srt"], False) | {
            "authInternalUsers": [user],
            "rtspTransports": ["tcp"],
            "rtspEncryption": "optional",
            "rtmpEncryption": "strict",
            "paths": {"PATHTOKEN": {}},
        }
        settings |= {f"{scheme}Address": f"127.0.0.1:{port}" for scheme, port in self.ports.items()}
        for protocol in ("rtsp", "rtmp"):
            settings |= {f"{protocol}ServerCert": str(identity.certificate), f"{protocol}ServerKey": str(identity.key)}
        (directory / "mediamtx.yml").write_text(json.dumps(settings))
        self.start_server()

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self.stop_server()

    def get_url(self, scheme, password="hunter2"):
        if scheme == "rtmps":
            return f"rtmps://127.0.0.1:{self.ports[scheme]}/PATHTOKEN?user=admin&pass={password}"
        return f"{scheme}://admin:{password}@127.0.0.1:{self.ports[scheme]}/PATHTOKEN"

    def start_server(self):
        self.process = subprocess.Popen(["mediamtx", "mediamtx.yml"], cwd=self.directory)
        self.stop_event, self.publishing_event = threading.Event(), threading.Event()
        self.publisher = threading.Thread(target=self.publish_frames, daemon=True)
        self.publisher.start()
        if not self.publishing_event.wait(30):
            self.stop_server()
            pytest.fail("mediamtx did not accept the stream within 30 s")

    def stop_server(self):
        self.stop_event.set()
        self.process.kill()
        self.process.wait()
        self.publisher.join()

    def publish_frames(self):
        while not self.stop_event.wait(0.1):  # retries until the server listens
            with (
                suppress(av.FFmpegError),
                av.open(self.get_url("rtsp"), "w", "rtsp", container_options={"rtsp_transport": "tcp"}) as container,
            ):
                stream = add_stream(container, SIZE, "libx264", {"tune": "zerolatency", "g": "5"})
                container.start_encoding()
                self.publishing_event.set()
                for seed in range(1_000_000):
                    container.mux(
                        stream.encode(av.VideoFrame.from_ndarray(draw_frame(self.value, seed), format="rgb24"))
                    )
                    if self.stop_event.wait(0.04):
                        return


def test_monitor_reconnects_after_the_server_restarts(tmp_path, capfd):
    records = []

    def get_counts():
        return [record.measurement.result.count for record in records if record.measurement]

    with MediaServer(tmp_path, create_identity(tmp_path, "camera")) as server:
        camera = Camera(name="gate", source=server.get_url("rtsp"), sample_interval_seconds=0.2, timeout_seconds=20)
        with Monitor([camera], FakeCounter(), records.append):
            wait_until(get_counts)
            server.stop_server()
            wait_until(lambda: records[-1].status == "lost")
            server.value = 43
            server.start_server()
            wait_until(lambda: 43 in get_counts())
        with pytest.raises(VideoError, match="401"):
            open_container(server.get_url("rtsp", password="hunter3"), 20)
    lines = [record.to_dict() for record in records]
    assert set(get_counts()) == {40, 43}
    assert [event["type"] for line in lines for event in line["events"]] == ["camera_lost", "camera_recovered"]
    assert_no_secrets(json.dumps(lines) + capfd.readouterr().err)


@pytest.mark.parametrize("is_self_signed", [False, True])
def test_tls_server_is_verified(tmp_path, monkeypatch, is_self_signed):
    trusted = create_identity(tmp_path, "trusted", common_name="192.168.1.64")
    presented = trusted
    if not is_self_signed:
        presented = create_identity(tmp_path, "issued", alternative_name="IP:127.0.0.1", issuer=trusted)
    with MediaServer(tmp_path, presented) as server:
        urls = [server.get_url("rtsps"), server.get_url("rtmps")]
        for url in urls:
            with pytest.raises(VideoError, match=r"not trusted .* --certificate") as error_info:
                open_container(url, 20)
            assert_no_secrets(str(error_info.value))
        if not is_self_signed:
            monkeypatch.setenv("SSL_CERT_FILE", str(trusted.certificate))
        for url in urls:
            with open_container(url, 20, trusted.certificate if is_self_signed else None) as container:
                assert read_value(next(container.decode(video=0)).to_image()) == 40
