"""The listening socket, the access policy that follows from its address, and the HTTP server."""

import re
import secrets
import socket
from collections.abc import Sequence
from urllib.parse import quote

import uvicorn
from fastapi import FastAPI

from crowdtally.errors import UsageError
from crowdtally.web.access import AccessPolicy, is_loopback, parse_host_name

BACKLOG = 2048
SHUTDOWN_TIMEOUT_SECONDS = 300  # a client that never reads its response must not block shutdown forever


def open_socket(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=BACKLOG)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise UsageError(f"cannot listen on {host} port {port}: {cause}; choose another --host or --port") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # accepted sockets inherit it
    return listener


def build_policy(address: str, token: str | None, allowed_hosts: Sequence[str]) -> AccessPolicy:
    """A server that other computers can reach, directly or through a proxy, gets a random token if it has none."""
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise UsageError("the token must be one or more printable ASCII characters, without spaces")
    for name in allowed_hosts:
        if not parse_host_name(name):
            raise UsageError(f"--allow-host takes a host name, such as counts.example.org, got {name!r}")
    if token is None and (allowed_hosts or not is_loopback(address)):
        token = secrets.token_urlsafe(24)
    return AccessPolicy(token, is_loopback(address), frozenset(map(parse_host_name, allowed_hosts)))


def format_url(address: str, port: int, token: str | None = None) -> str:
    host = socket.gethostname() if address in ("0.0.0.0", "::") else f"[{address}]" if ":" in address else address
    return f"http://{host}:{port}/" + (f"#token={quote(token)}" if token else "")


def build_server(app: FastAPI) -> uvicorn.Server:
    """On SIGINT or SIGTERM the server stops accepting connections and finishes its requests. It logs none."""
    config = uvicorn.Config(
        app,
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    return uvicorn.Server(config)
