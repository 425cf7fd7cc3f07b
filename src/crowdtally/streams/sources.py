"""Open a file, a stream or a webcam. No message from this module contains a URL's credentials, path or query."""

from __future__ import annotations

import errno
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from crowdtally.errors import CrowdtallyError

if TYPE_CHECKING:
    from ssl import SSLContext

    from av import VideoStream
    from av.container import InputContainer

STREAM_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "udp", "rtp", "tcp")
MIN_OPEN_TIMEOUT_SECONDS = 10.0
IMAGE_CODECS = ("mjpeg", "png", "bmp", "webp")
URL_PATTERN = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*)://(?P<authority>[^/?#]*)(?P<rest>.*)", re.DOTALL)
HOST_PATTERN = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]*)(:\d{1,5})?")


class VideoError(CrowdtallyError):
    """A video source could not be opened or decoded."""


def get_scheme(source: str) -> str | None:
    match = URL_PATTERN.match(source)
    return match["scheme"].lower() if match else None


def is_webcam(source: str) -> bool:
    return source.startswith(("/dev/video", "/dev/v4l/", "webcam:")) or (
        source.isdecimal() and not Path(source).exists()
    )


def is_file(source: str) -> bool:
    return not get_scheme(source) and not is_webcam(source)


def redact_source(source: str) -> str:
    """Return `source` as it may be shown. A URL keeps its scheme, host and port: its path can hold a token."""
    if match := URL_PATTERN.match(source):
        host = match["authority"].rpartition("@")[2]
        is_ambiguous = "@" in match["rest"] or not HOST_PATTERN.fullmatch(host)  # a password with an unescaped `/`
        return f"{match['scheme']}://{'***' if is_ambiguous else host}"
    is_mistyped_url = re.search(r":.*@|[?&;]\w+=", source) and not Path(source).exists()
    return "***" if is_mistyped_url else source


def resolve_webcam(source: str) -> tuple[str, str]:
    """Return FFmpeg's device name and input format."""
    device = source.removeprefix("webcam:")
    if sys.platform == "darwin":
        return device, "avfoundation"
    if sys.platform == "win32":
        return f"video={device}", "dshow"
    return (f"/dev/video{device}" if device.isdecimal() else device), "v4l2"


def describe_error(error: Exception) -> str:
    """Return the cause alone: `str(error)` would include the URL."""
    if isinstance(error, TimeoutError):
        return "timed out"
    return getattr(error, "strerror", None) or type(error).__name__


def open_url(url: str, timeout_seconds: float, certificate: Path | None) -> InputContainer:
    """Raise FFmpeg's error, an OSError or a ValueError; their text can contain `url`."""
    import av

    from crowdtally.streams import hls, tls

    av.logging.set_level(None)  # FFmpeg's messages quote the URL
    timeout = (max(timeout_seconds, MIN_OPEN_TIMEOUT_SECONDS), timeout_seconds)
    address = tls.get_tls_address(url)
    pinned = tls.find_pinned_certificate(url, certificate, timeout_seconds)
    probe_options = {"analyzeduration": "500000", "fpsprobesize": "0"}

    def create_context() -> SSLContext:
        return tls.create_pinned_context(pinned) if pinned else tls.create_context(certificate)

    location, options = tls.route_through_tunnel(url, address, pinned) if address and pinned else (url, {})
    options |= probe_options | {"tls_verify": "1"}
    if ca_file := certificate or tls.find_trust_store():  # also for an HTTP URL that redirects to HTTPS
        options["ca_file"] = str(ca_file)
    if url.startswith("rtsp"):
        options |= {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}
    if is_http := url.startswith("http"):  # HLS is refused here, and opened below
        options["format_whitelist"] = ",".join(name for name in av.formats_available if name != "hls")
    try:
        return av.open(location, "r", options=options, timeout=timeout)
    except av.FFmpegError as error:
        if error.errno == errno.EIO and is_http:  # raises the cause, which may be the target of a redirect
            hls.HlsSession(create_context(), timeout_seconds).open_resource(url, 0, {}).read(1)
        elif error.errno == errno.EIO and address:
            tls.check_handshake(address, create_context(), timeout_seconds)
        if not (is_http and error.errno == errno.EINVAL):  # EINVAL: the format is not in `format_whitelist`
            raise
    session = hls.HlsSession(create_context(), timeout_seconds)
    return av.open(url, "r", "hls", container_options=probe_options, timeout=timeout, io_open=session.open_resource)


def open_container(source: str, timeout_seconds: float, certificate: Path | None = None) -> InputContainer:
    """Return a container that has a video stream, or raise a VideoError that gives the cause alone.

    A TLS server is verified against the PEM file `certificate`, or else against the system's trust store.
    """
    import av

    from crowdtally.streams.tls import read_certificates

    scheme = get_scheme(source)
    if scheme and certificate:
        try:
            read_certificates(certificate)
        except ValueError as error:
            raise VideoError(str(error)) from None
    try:
        if scheme:
            container = open_url(scheme + source[len(scheme) :], timeout_seconds, certificate)
        elif is_webcam(source):
            device, input_format = resolve_webcam(source)
            options = {"framerate": "30"} if input_format == "avfoundation" else {}
            container = av.open(device, "r", format=input_format, container_options=options)
        else:
            # A playlist file must not open connections. Generated timestamps are out of order in an AVI with B-frames.
            container = av.open(
                Path(source), "r", container_options={"protocol_whitelist": "file", "fflags": "-genpts"}
            )
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = "not a video, or a damaged one" if isinstance(error, av.InvalidDataError) else describe_error(error)
    else:
        if list_video_streams(container):
            return container
        container.close()
        cause = "it has no video stream that can be decoded"
    raise VideoError(cause)  # outside the handler, so that the exception with the URL is not chained


def list_video_streams(container: InputContainer) -> list[VideoStream]:
    """Return the video streams that have a decoder and are not cover pictures or thumbnails."""
    from av.stream import Disposition

    excluded = Disposition.attached_pic | Disposition.timed_thumbnails
    return [
        stream
        for stream in container.streams.video
        if stream.codec_context is not None and not stream.disposition & excluded
    ]


def select_video_stream(container: InputContainer) -> VideoStream:
    """Return the video stream with the most pixels, and make the demuxer skip every other stream."""
    from av.stream import Discard

    def rank_stream(stream: VideoStream) -> tuple[bool, bool, int, int]:
        """A cover picture that lacks its disposition is a stream of one frame, or in an image codec."""
        decoder = stream.codec_context
        bit_rate = int(stream.metadata.get("variant_bitrate", 0)) if container.format.name == "hls" else 0
        return stream.frames != 1, decoder.name not in IMAGE_CODECS, decoder.width * decoder.height, bit_rate

    selected = max(list_video_streams(container), key=rank_stream)
    for stream in container.streams:
        if stream.index != selected.index:
            stream.discard = Discard.all
    return selected


def is_recording(container: InputContainer) -> bool:
    """Return whether a URL serves a complete file, which must be sampled to its end once and not reconnected to."""
    has_duration = bool(container.duration) and container.duration_estimation_method != "bitrate"
    return has_duration and ((container.size or 0) > 0 or container.format.name == "hls")
