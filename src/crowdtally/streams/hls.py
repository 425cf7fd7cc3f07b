"""Fetch the playlists and segments of an HLS URL for FFmpeg's demuxer.

FFmpeg does not pass its TLS options on to these requests, and would download a segment of every rendition.
"""

import base64
import errno
import io
import re
import ssl
import string
import urllib.request
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPException, responses
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urljoin

import av

from crowdtally.streams.tls import convert_tls_error, split_credentials

CHUNK_BYTES = 1 << 15  # PyAV's buffer size
MAX_PLAYLIST_BYTES = 64 << 20
MAX_ENCRYPTED_SEGMENT_BYTES = 256 << 20
VARIANT_PATTERN = re.compile(r"^#EXT-X-STREAM-INF:.*?RESOLUTION=(\d+)x(\d+).*\n(?:#.*\n)*.*\n", re.MULTILINE)
URI_PATTERN = re.compile(r'^[^#\n].*|(?<=[:,]URI=")[^"]*', re.MULTILINE)
# FFmpeg gives an unfinished EVENT playlist a duration, as if it were a recording.
UNUSED_TAG_PATTERN = re.compile(r"^#EXT-X-(MEDIA:.*TYPE=(AUDIO|SUBTITLES)|PLAYLIST-TYPE:EVENT).*\n", re.MULTILINE)


def rewrite_playlist(text: str, base_url: str) -> str:
    """Remove audio, subtitles and the variants below the largest resolution, and make each URI absolute."""
    text = UNUSED_TAG_PATTERN.sub("", "".join(f"{line.strip()}\n" for line in text.splitlines() if line.strip()))
    max_area = max((int(width) * int(height) for width, height in VARIANT_PATTERN.findall(text)), default=0)
    text = VARIANT_PATTERN.sub(lambda match: match[0] if int(match[1]) * int(match[2]) == max_area else "", text)
    return URI_PATTERN.sub(lambda match: urljoin(base_url, match[0]), text)


def convert_error(error: BaseException | str) -> OSError:
    """Return an error whose `strerror` is the cause, without the URL."""
    if isinstance(error, HTTPError):
        error.close()
        return OSError(errno.EIO, f"Server returned {error.code} {responses.get(error.code, '')}".strip())
    if isinstance(error, URLError):
        return convert_error(error.reason)
    if isinstance(error, ssl.SSLError):
        return convert_tls_error(error)
    if isinstance(error, OSError):
        return error
    return OSError(errno.EIO, "a playlist or a segment is incomplete, malformed or not at an HTTP URL")


def join_chunks(chunks: Iterator[bytes], max_bytes: int) -> bytes:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > max_bytes:
            raise OSError(errno.EFBIG, f"a playlist or an encrypted segment is larger than {max_bytes >> 20} MB")
    return bytes(data)


def decrypt_segment(data: bytes, key: str, iv: str) -> bytes:
    url = f"crypto:data:application/octet-stream;base64,{base64.b64encode(data).decode()}"
    with av.open(url, "r", format="data", container_options={"key": key, "iv": iv}) as container:
        return b"".join(map(bytes, container.demux()))


class ResourceReader(io.RawIOBase):
    """A file whose content is requested at the first read. After a failure, every file of the session is empty.

    FFmpeg skips a segment that fails, and PyAV prints a traceback if a second callback raises before FFmpeg returns.
    """

    def __init__(self, chunks: Iterator[bytes], session: "HlsSession") -> None:
        self.chunks, self.session, self.buffer = chunks, session, io.BytesIO()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if self.session.has_failed:
            return b""
        try:
            if not (data := self.buffer.read(size)):
                self.buffer = io.BytesIO(next(self.chunks, b""))
            return data or self.buffer.read(size)
        except (OSError, HTTPException, ValueError, av.FFmpegError) as error:
            self.session.has_failed = True
            raise convert_error(error) from None


class CredentialsProcessor(urllib.request.BaseHandler):
    """Moves the credentials from each request's URL to a password manager, which gives them to that host alone."""

    handler_order = 0

    def __init__(self) -> None:
        self.passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        request.full_url, credentials = split_credentials(request.full_url)
        if credentials:
            user, _, password = credentials.removesuffix("@").partition(":")
            self.passwords.add_password(None, f"{request.type}://{request.host}/", unquote(user), unquote(password))
        return request

    https_request = http_request


def create_request(url: str, options: dict[str, str]) -> urllib.request.Request:
    headers = {"User-Agent": "crowdtally"}
    if "end_offset" in options:
        headers["Range"] = f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
    url, credentials = split_credentials(url)
    url = quote(url, safe=string.punctuation).replace("://", f"://{quote(credentials, safe='%:@')}", 1)
    return urllib.request.Request(url, headers=headers)


class HlsSession:
    """The credentials, cookies and TLS context of one container."""

    def __init__(self, context: ssl.SSLContext, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self.has_failed = False
        credentials_processor = CredentialsProcessor()
        self.opener = urllib.request.OpenerDirector()  # `build_opener` would add the file and FTP handlers
        for handler in (
            credentials_processor,
            urllib.request.ProxyHandler(),
            urllib.request.HTTPHandler(),
            urllib.request.HTTPSHandler(context=context),
            urllib.request.DataHandler(),
            urllib.request.UnknownHandler(),
            urllib.request.HTTPCookieProcessor(),
            urllib.request.HTTPBasicAuthHandler(credentials_processor.passwords),
            urllib.request.HTTPDigestAuthHandler(credentials_processor.passwords),
            urllib.request.HTTPRedirectHandler(),
            urllib.request.HTTPDefaultErrorHandler(),
            urllib.request.HTTPErrorProcessor(),
        ):
            self.opener.add_handler(handler)

    def open_resource(self, url: str, flags: int, options: dict[str, str]) -> ResourceReader:
        """PyAV's `io_open` callback."""
        return ResourceReader(self.generate_content(url, options), self)

    def generate_content(self, url: str, options: dict[str, str]) -> Iterator[bytes]:
        if url.startswith(("crypto+", "crypto:")):
            data = join_chunks(self.generate_content(url[len("crypto+") :], options), MAX_ENCRYPTED_SEGMENT_BYTES)
            yield decrypt_segment(data, options["key"], options["iv"])
            return
        request = create_request(url, options)
        with closing(self.opener.open(request, timeout=self.timeout_seconds)) as response:
            if request.has_header("Range") and response.status != 206:
                raise OSError(errno.EIO, "the server does not support the byte ranges that the playlist uses")
            signature = response.read(len(b"#EXTM3U"))
            chunks = iter(lambda: response.read(CHUNK_BYTES), b"")
            if signature == b"#EXTM3U":
                text = (signature + join_chunks(chunks, MAX_PLAYLIST_BYTES)).decode(errors="replace")
                yield rewrite_playlist(text, response.url).encode()
            else:
                yield signature
                yield from chunks
            if getattr(response, "length", None):  # the bytes of Content-Length that were not received
                raise HTTPException
