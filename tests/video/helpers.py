"""Synthetic video whose frames show their own count, a counter that reads it, and loopback servers."""

import io
import json
import queue
import socket
import threading
import time
from contextlib import suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
from PIL import Image

from tests.scenes.helpers import create_lattice, create_result

SIZE = (160, 96)
BIT_WIDTH = 16
BIT_COUNT = 10
MILLISECOND = Fraction(1, 1000)


def draw_frame(value, seed=None):
    """Return RGB pixels with `value` in binary along the top, over a texture that `seed` moves. None: a black frame."""
    if value is None:
        return np.zeros((*SIZE[::-1], 3), np.uint8)
    x, y = np.meshgrid(np.arange(SIZE[0]), np.arange(SIZE[1]))
    phase = 0.37 * (value if seed is None else seed)
    pixels = np.dstack([128 + 90 * np.sin(x / 7 + phase + shift) * np.cos(y / 9) for shift in (0, 0.4, 0.8)])
    pixels[:16] = np.repeat((value >> np.arange(BIT_COUNT)) & 1, BIT_WIDTH)[:, None] * 255
    return pixels.astype(np.uint8)


def read_value(image):
    bits = np.asarray(image)[8, BIT_WIDTH // 2 :: BIT_WIDTH, 1][:BIT_COUNT] > 128
    return int(bits @ 2 ** np.arange(len(bits)))


class FakeCounter:
    """Counts the value that a frame shows, as heads in its left half."""

    def __init__(self, *arguments, delay=0.0, **options):
        self.delay = delay

    def count_image(self, image):
        time.sleep(self.delay)
        return create_result(create_lattice(8, 40, 72, 48, read_value(image), 1), image.size)

    def count_images(self, images):
        return map(self.count_image, images)


def add_stream(container, size, codec, options, pixel_format="yuv420p"):
    stream = container.add_stream(codec, rate=25, options=options)
    stream.codec_context.width, stream.codec_context.height = size
    stream.codec_context.pix_fmt = pixel_format
    return stream


def write_video(path, frames, *, timestamps=None, codec="libx264", options=None, configure=None, **stream_options):
    """Write RGB `frames`, by default at 25 frames a second."""
    with av.open(path, "w") as container:
        stream = add_stream(container, frames[0].shape[1::-1], codec, options, **stream_options)
        if timestamps is not None:
            stream.codec_context.time_base = MILLISECOND
        if configure:
            configure(stream)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            if timestamps is not None:
                frame.pts, frame.time_base = round(timestamps[index] * 1000), MILLISECOND
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_series_video(path, values):
    """Write one frame a second."""
    frames = [draw_frame(value, seed=index) for index, value in enumerate(values)]
    return write_video(path, frames, timestamps=range(len(values)))


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition did not hold within {timeout} s"
        time.sleep(0.01)
    return value


class LoopbackServer:
    """An HTTP server that can be stopped and started again on the same port. Subclasses define `handle_request`."""

    def __init__(self):
        self.port = 0
        self.start_server()

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self.stop_server()

    def start_server(self):
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with suppress(OSError, av.FFmpegError):
                    owner.handle_request(self)

            def do_POST(self):
                self.do_GET()

            def log_message(self, *arguments):
                pass

        self.stopped = threading.Event()
        self.server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self.port = self.server.server_port
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def stop_server(self):
        self.stopped.set()
        self.server.shutdown()
        self.server.server_close()


def encode_jpeg(frame, size, stream):
    """Return a packet of `stream` with a `size` of its own."""
    buffer = io.BytesIO()
    frame.to_image().resize(size).save(buffer, "JPEG")
    packet = av.Packet(buffer.getvalue())
    packet.stream, packet.is_keyframe = stream, True
    return packet


class StreamServer(LoopbackServer):
    """A camera at 25 frames a second. By default each frame shows its index, so that its age can be read."""

    def __init__(self, stream_format="mpjpeg"):
        self.stream_format = stream_format
        self.draw_frame = draw_frame
        self.size = SIZE  # MJPEG only
        self.frame_index = 0
        self.is_stalled = False
        self.status_code = 200
        self.requests = []
        super().__init__()

    @property
    def url(self):
        return f"http://admin:hunter2@127.0.0.1:{self.port}/PATHTOKEN/video?key=QUERYTOKEN"

    def handle_request(self, handler):
        self.requests.append((time.monotonic(), handler.headers["Authorization"]))
        stopped = self.stopped
        handler.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        handler.send_response(self.status_code)
        handler.end_headers()
        if self.status_code != 200:
            return
        buffer = io.BytesIO()
        with av.open(buffer, "w", format=self.stream_format, container_options={"flush_packets": "1"}) as container:
            if self.stream_format == "mpjpeg":
                stream = add_stream(container, SIZE, "mjpeg", {"qmin": "3", "qmax": "3"}, "yuvj420p")
            else:
                stream = add_stream(container, SIZE, "libx264", {"tune": "zerolatency", "g": "10"})
            while not stopped.wait(0.04):
                if not self.is_stalled:
                    self.frame_index += 1
                    frame = av.VideoFrame.from_ndarray(self.draw_frame(self.frame_index), format="rgb24")
                    container.mux(stream.encode(frame) if self.size == SIZE else encode_jpeg(frame, self.size, stream))
                    handler.wfile.write(buffer.getvalue())
                    buffer.seek(0)
                    buffer.truncate()


class WebhookServer(LoopbackServer):
    """Answers with the queued `status_codes`, then with 200. None: no answer until the server stops."""

    def __init__(self, status_codes=()):
        self.status_codes = queue.SimpleQueue()
        for status_code in status_codes:
            self.status_codes.put(status_code)
        self.payloads, self.requests = [], []
        super().__init__()

    @property
    def url(self):
        return f"http://robot:hunter%402@127.0.0.1:{self.port}/hooks/PATHTOKEN?key=QUERYTOKEN"

    def handle_request(self, handler):
        self.requests.append((handler.path, handler.headers["Authorization"]))
        self.payloads.append(json.loads(handler.rfile.read(int(handler.headers["Content-Length"]))))
        status_code = 200 if self.status_codes.empty() else self.status_codes.get()
        if status_code is None:
            self.stopped.wait()
            return
        handler.send_response(status_code)
        handler.send_header("Location", "/elsewhere")
        handler.end_headers()


def assert_no_secrets(text):
    assert not [secret for secret in ("hunter", "PATHTOKEN", "QUERYTOKEN") if secret in text]


def create_image(value, seed=None):
    return Image.fromarray(draw_frame(value, seed))
