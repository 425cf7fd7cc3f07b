"""Verify TLS servers against the system's trust store or the user's PEM file.

FFmpeg always checks the host name, which a camera's self-signed certificate rarely has. A server that presents one of
the file's own certificates is therefore verified by `ssl` instead, and FFmpeg reads from it through a loopback tunnel.
"""

import asyncio
import errno
import re
import socket
import ssl
import threading
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

type Address = tuple[str, int]

TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
# Debian, Fedora, SUSE, Alpine. The PyAV wheel's GnuTLS knows only the second.
TRUST_STORE_PATHS = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
PEM_PATTERN = re.compile(r"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")
CREDENTIALS_PATTERN = re.compile(r"(\w+://)([^/?#]*@)")
MAX_PEM_BYTES = 4 << 20
X509_V_FLAG_NO_CHECK_TIME = 0x200000  # an OpenSSL flag that `ssl` does not name
CERTIFICATE_HINT = "pass the server's certificate or its issuer's as --certificate (`certificate` in a camera file)"


def find_trust_store() -> Path | None:
    """Return None where there is no such file, as on Windows. `SSL_CERT_FILE` takes precedence."""
    candidates = (ssl.get_default_verify_paths().cafile, *TRUST_STORE_PATHS)
    return next((Path(path) for path in candidates if path and Path(path).is_file()), None)


def read_certificates(path: Path) -> list[bytes]:
    """Return the DER form of each certificate in a PEM file, or raise a ValueError that names the file."""
    try:
        with path.open(encoding="latin-1") as file:
            blocks = PEM_PATTERN.findall(file.read(MAX_PEM_BYTES))
        certificates = [ssl.PEM_cert_to_DER_cert(block) for block in blocks]
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=b"".join(certificates))
    except (ssl.SSLError, ValueError):
        raise ValueError(
            f"{path} is not a PEM certificate: expected a valid block that starts with -----BEGIN CERTIFICATE-----"
        ) from None
    except OSError as error:
        raise ValueError(f"the certificate {path} cannot be read: {error.strerror}") from None
    return certificates


def split_credentials(url: str) -> tuple[str, str]:
    """Return `url` without `user:password@`, and that prefix. `urlsplit` refuses a password with a bracket."""
    match = CREDENTIALS_PATTERN.match(url)
    return (match[1] + url[match.end() :], match[2]) if match else (url, "")


def get_tls_address(url: str) -> Address | None:
    parts = urlsplit(split_credentials(url)[0])
    return (parts.hostname or "", parts.port or TLS_PORTS[parts.scheme]) if parts.scheme in TLS_PORTS else None


def find_pinned_certificate(url: str, certificate: Path | None, timeout_seconds: float) -> bytes | None:
    """Return the server's certificate, as DER, if the file `certificate` contains it."""
    if certificate and (address := get_tls_address(url)):
        with suppress(OSError):  # the connection that follows reports the cause
            presented = ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(address, timeout=timeout_seconds))
            return presented if presented in read_certificates(certificate) else None
    return None


def create_context(certificate: Path | None) -> ssl.SSLContext:
    """Return a context that checks the issuer, the dates and the host name."""
    if certificate:
        context = ssl.create_default_context(cadata=b"".join(read_certificates(certificate)))
    else:
        context = ssl.create_default_context(cafile=find_trust_store())
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN  # not strict, like FFmpeg
    return context


def create_pinned_context(pinned_certificate: bytes) -> ssl.SSLContext:
    """Return a context that trusts the key of `pinned_certificate` alone, whatever its names and dates."""
    context = ssl.create_default_context(cadata=pinned_certificate)
    context.check_hostname = False
    context.verify_flags = ssl.VerifyFlags(ssl.VERIFY_X509_PARTIAL_CHAIN | X509_V_FLAG_NO_CHECK_TIME)
    return context


def convert_tls_error(error: ssl.SSLError) -> OSError:
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = f"the server's certificate is not trusted ({error.verify_message.rstrip('.')}): {CERTIFICATE_HINT}"
        return OSError(errno.EIO, cause)
    return OSError(errno.EIO, f"the TLS connection failed ({(error.reason or 'closed').lower().replace('_', ' ')})")


def check_handshake(address: Address, context: ssl.SSLContext, timeout_seconds: float) -> None:
    """Raise an OSError that says why a handshake fails. FFmpeg reports every such failure as EIO."""
    try:
        with socket.create_connection(address, timeout_seconds) as connection:
            context.wrap_socket(connection, server_hostname=address[0]).close()
    except ssl.SSLError as error:
        raise convert_tls_error(error) from None


async def copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError), closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


@cache
def start_tunnel(address: Address, pinned_certificate: bytes) -> int:
    """Return a loopback port whose connections are each relayed to `address` over TLS, until the process exits."""
    context = create_pinned_context(pinned_certificate)
    listener = socket.create_server(("127.0.0.1", 0))

    async def relay_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError), closing(writer):
            server_reader, server_writer = await asyncio.open_connection(*address, ssl=context)
            await asyncio.gather(copy_stream(reader, server_writer), copy_stream(server_reader, writer))

    async def serve_connections() -> None:
        await (await asyncio.start_server(relay_connection, sock=listener)).serve_forever()

    threading.Thread(target=asyncio.run, args=(serve_connections(),), name="tls-tunnel", daemon=True).start()
    return int(listener.getsockname()[1])


def route_through_tunnel(url: str, address: Address, pinned_certificate: bytes) -> tuple[str, dict[str, str]]:
    """Return the URL of the tunnel to `address`, and the FFmpeg options that keep the server's name in requests."""
    url, credentials = split_credentials(url)
    parts = urlsplit(url)
    port = start_tunnel(address, pinned_certificate)
    tunnel_url = f"{parts.scheme.removesuffix('s')}://{credentials}127.0.0.1:{port}"
    options = {
        "https": {"headers": f"Host: {parts.netloc}\r\n", "http_proxy": "direct"},  # not a URL: no proxy
        "rtsps": {"rtsp_transport": "tcp"},  # UDP would bypass the tunnel
        "rtmps": {},
    }[parts.scheme]
    return tunnel_url + url.partition(parts.netloc)[2], options
