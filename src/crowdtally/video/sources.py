"""Open a file, a stream or a webcam. No message from this module contains a URL's credentials, path or query."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from crowdtally.errors import CrowdtallyError

if TYPE_CHECKING:
    from av.container import InputContainer

STREAM_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "srt", "udp", "rtp", "tcp")
MIN_OPEN_TIMEOUT_SECONDS = 10.0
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


def open_container(source: str, timeout_seconds: float, certificate: Path | None = None) -> InputContainer:
    """Return a container that has a video stream, or raise a VideoError that gives the cause alone."""
    import av

    location: str | Path = source
    input_format = None
    timeout = None
    if scheme := get_scheme(source):
        av.logging.set_level(None)  # FFmpeg's messages quote the URL
        location = scheme + source[len(scheme) :]
        options = {"analyzeduration": "500000", "fpsprobesize": "0"}
        options |= {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"} if scheme.startswith("rtsp") else {}
        timeout = (max(timeout_seconds, MIN_OPEN_TIMEOUT_SECONDS), timeout_seconds)
    elif is_webcam(source):
        location, input_format = resolve_webcam(source)
        options = {"framerate": "30"} if input_format == "avfoundation" else {}
    else:
        # A playlist file must not open connections. Generated timestamps are out of order in an AVI with B-frames.
        location, options = Path(source), {"protocol_whitelist": "file", "fflags": "-genpts"}
    try:
        container = av.open(location, "r", format=input_format, container_options=options, timeout=timeout)
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = "not a video, or a damaged one" if isinstance(error, av.InvalidDataError) else describe_error(error)
    else:
        if container.streams.video and container.streams.video[0].codec_context is not None:
            return container
        container.close()
        cause = "it has no video stream that can be decoded"
    raise VideoError(cause)  # outside the handler, so that the exception with the URL is not chained


def is_recording(container: InputContainer) -> bool:
    """Return whether a URL serves a complete file, which must be sampled to its end once and not reconnected to."""
    has_duration = bool(container.duration) and container.duration_estimation_method != "bitrate"
    return has_duration and ((container.size or 0) > 0 or container.format.name == "hls")
