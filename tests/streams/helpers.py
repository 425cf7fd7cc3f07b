"""Certificates, HLS renditions and a file server on loopback."""

import base64
import re
import shutil
import ssl
import subprocess
import threading
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import av
import pytest
from PIL import Image

from crowdtally.streams.recording import RecordingReader
from crowdtally.streams.sources import open_container
from tests.video.helpers import SIZE, add_stream, draw_frame, read_value

AUTHORIZATION = "Basic " + base64.b64encode(b"admin:hunter[@2").decode()
SMALL_SIZE = (80, 48)


class Identity(NamedTuple):
    certificate: object
    key: object


def create_identity(directory, name, *, common_name=None, alternative_name=None, issuer=None, days=2):
    """Write a key and its certificate, self-signed unless `issuer` is given. A negative `days` makes it expired."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on PATH")
    certificate, key, request, extensions = (directory / f"{name}.{suffix}" for suffix in ("pem", "key", "csr", "ext"))
    extensions.write_text(f"subjectAltName={alternative_name}" if alternative_name else "basicConstraints=CA:TRUE")
    run_command = partial(subprocess.run, check=True, capture_output=True)
    key_arguments = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
    run_command(["openssl", "req", *key_arguments, "-subj", f"/CN={common_name or name}", "-out", request])
    signer = ["-CA", issuer.certificate, "-CAkey", issuer.key] if issuer else ["-signkey", key]
    arguments = ["-in", request, "-days", str(days), "-extfile", extensions, "-out", certificate]
    run_command(["openssl", "x509", "-req", *signer, *arguments])
    return Identity(certificate, key)


def read_samples(source, certificate=None, sample_interval=1.0):
    reopen = partial(open_container, str(source), 30, certificate)
    return list(RecordingReader(reopen(), reopen, sample_interval).read_samples())


def read_values(source, certificate=None):
    return [read_value(sample.image) for sample in read_samples(source, certificate)]


def write_rendition(path, size=SIZE, frame_count=75, **options):
    """Write an HLS media playlist with segments of 1 s, whose frames show their index."""
    options = {"hls_time": "1", "hls_list_size": "0"} | options
    with av.open(str(path), "w", format="hls", container_options=options) as container:
        stream = add_stream(container, size, "libx264", {"g": "25", "sc_threshold": "0", "preset": "ultrafast"})
        for index in range(frame_count):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.fromarray(draw_frame(index)).resize(size))))
        container.mux(stream.encode())
    return path


def write_master_playlist(directory, has_resolutions=True):
    """Write a master playlist whose largest rendition is neither the first nor the last."""
    lines = ["#EXTM3U"]
    for name, size, bandwidth in (("small", SMALL_SIZE, 100), ("large", SIZE, 400), ("medium", (120, 72), 200)):
        write_rendition(directory / f"{name}.m3u8", size)
        resolution = f",RESOLUTION={size[0]}x{size[1]}" if has_resolutions else ""
        lines += [f"#EXT-X-STREAM-INF:BANDWIDTH={bandwidth}000{resolution}", f"{name}.m3u8"]
    (directory / "master.m3u8").write_bytes("\r\n".join(lines).encode())
    return directory / "master.m3u8"


class FileServer:
    """Serves `directory` under /PATHTOKEN/ with basic authentication and byte ranges, over TLS if it has `identity`."""

    def __init__(self, directory, identity=None):
        self.directory, self.scheme = directory, "https" if identity else "http"
        self.requested_names, self.host_headers, self.redirects = [], set(), {}
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def handle(self):
                with suppress(OSError):
                    super().handle()

            def do_GET(self):
                status_code, headers, body = owner.create_response(self)
                self.send_response(status_code)
                for name, value in (headers | {"Content-Length": len(body), "Connection": "close"}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self.server.server_port
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*identity)
            self.server.socket = context.wrap_socket(
                self.server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self.server.shutdown()
        self.server.server_close()

    def get_url(self, name):
        return f"{self.scheme}://admin:hunter[%402@127.0.0.1:{self.port}/PATHTOKEN/{name}?key=QUERYTOKEN"

    def create_response(self, request):
        name = unquote(urlsplit(request.path).path).removeprefix("/PATHTOKEN/")
        self.requested_names.append(name)
        self.host_headers.add(request.headers["Host"])
        if name in self.redirects:
            return 302, {"Location": self.redirects[name]}, b""
        if request.headers["Authorization"] != AUTHORIZATION:
            return 401, {"WWW-Authenticate": 'Basic realm="camera"'}, b""
        if not (self.directory / name).is_file():
            return 404, {}, b""
        data = (self.directory / name).read_bytes()
        headers = {"Content-Type": "application/vnd.apple.mpegurl"} if data.startswith(b"#EXTM3U") else {}
        if match := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers["Range"] or ""):
            first, last = int(match[1]), int(match[2] or len(data) - 1)
            return 206, headers | {"Content-Range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1]
        return 200, headers, data
