"""Who may call the server: the Host, Origin and token checks, and the headers that restrict browsers."""

import ipaddress
import secrets
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi.responses import Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crowdtally.web.errors import build_error_response

PUBLIC_PATHS = ("/", "/health", "/openapi.json")
STATIC_PATH_PREFIX = "/static/"
RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def parse_host_name(authority: str) -> str:
    """Return the lower-case host of `host[:port]`, or an empty string if `authority` is anything else."""
    with suppress(ValueError):
        parts = urlsplit(f"//{authority}")
        if parts.netloc == authority and "@" not in authority:
            return parts.hostname or ""
    return ""


@dataclass(frozen=True)
class AccessPolicy:
    token: str | None = None
    checks_host: bool = True  # on loopback, where a web page could otherwise reach the server by DNS rebinding
    allowed_hosts: frozenset[str] = frozenset()  # the names of a reverse proxy

    def find_refusal(self, path: str, headers: Headers) -> Response | None:
        """Return the error response for a request that is refused."""
        host, origin = headers.get("host", ""), headers.get("origin")
        host_name = parse_host_name(host)
        if self.checks_host and not is_loopback(host_name) and host_name not in self.allowed_hosts:
            return build_error_response(403, f"Host {host!r} is not this server; behind a proxy, use --allow-host")
        if origin is not None:
            authority = origin.partition("://")[2]
            if authority.lower() != host.lower() and parse_host_name(authority) not in self.allowed_hosts:
                return build_error_response(403, f"Origin {origin!r} is another site, which may not call this server")
        if self.token is None or path in PUBLIC_PATHS or path.startswith(STATIC_PATH_PREFIX):
            return None
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and secrets.compare_digest(credentials.strip().encode(), self.token.encode()):
            return None
        message = "the token is missing or wrong; send the header `Authorization: Bearer TOKEN`"
        return build_error_response(401, message, {"WWW-Authenticate": "Bearer"})


class AccessMiddleware:
    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        self.app = app
        self.policy = policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        refusal = self.policy.find_refusal(scope["path"], Headers(scope=scope)) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, send_with_headers)
