"""The bounded queue: a POST request is admitted or refused before its body is read."""

import asyncio
import time

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crowdtally.web.errors import build_error_response
from crowdtally.web.limits import MEGABYTE, Limits

RETRY_AFTER_SECONDS = 2


class RequestQueue:
    """The body size of each admitted request. Only the event loop uses it."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.byte_counts: dict[object, int] = {}

    def reserve_bytes(self, ticket: object, byte_count: int) -> None:
        """Admit `ticket`, or raise its reservation to `byte_count`. Raises a 503 if the queue is full."""
        if byte_count <= self.byte_counts.get(ticket, -1):
            return
        other_counts = [count for other_ticket, count in self.byte_counts.items() if other_ticket is not ticket]
        exceeds_bytes = other_counts and sum(other_counts) + byte_count > self.limits.max_queued_bytes
        if exceeds_bytes or len(other_counts) >= self.limits.queue_size:
            message = f"the server is busy: its queue is full; retry in {RETRY_AFTER_SECONDS} seconds"
            raise HTTPException(503, message, {"Retry-After": str(RETRY_AFTER_SECONDS)})
        self.byte_counts[ticket] = byte_count


class Upload:
    """One request's body, whose size and rate are checked as it arrives."""

    def __init__(self, queue: RequestQueue, headers: Headers, receive: Receive) -> None:
        self.queue = queue
        self.receive = receive
        self.max_bytes = queue.limits.max_body_bytes
        if "json" in headers.get("content-type", "").partition(";")[0].lower():
            self.max_bytes = min(self.max_bytes, queue.limits.max_json_bytes)
        self.start_time = time.monotonic()
        self.byte_count = 0
        self.is_complete = False

    def reserve_bytes(self, byte_count: int) -> None:
        if byte_count > self.max_bytes:
            raise HTTPException(413, f"the request body exceeds the limit of {self.max_bytes / MEGABYTE:g} MB")
        self.queue.reserve_bytes(self, byte_count)

    async def receive_message(self) -> Message:
        if self.is_complete:
            return await self.receive()
        limits = self.queue.limits
        spare_seconds = self.start_time + self.byte_count / limits.min_upload_bytes_per_second - time.monotonic()
        try:
            async with asyncio.timeout(limits.upload_idle_timeout_seconds + min(0, spare_seconds)):
                message = await self.receive()
        except TimeoutError:
            raise HTTPException(408, "the upload stalled or is too slow", {"Connection": "close"}) from None
        self.is_complete = not message.get("more_body")
        self.byte_count += len(message.get("body", b""))
        self.reserve_bytes(self.byte_count)  # a chunked body declares no length
        return message


class AdmissionMiddleware:
    def __init__(self, app: ASGIApp, queue: RequestQueue) -> None:
        self.app = app
        self.queue = queue

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":  # no other route reads a body
            await self.app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        upload = Upload(self.queue, headers, receive)
        try:
            upload.reserve_bytes(int(headers.get("content-length", 0)))
        except HTTPException as error:
            await build_error_response(error.status_code, error.detail, error.headers)(scope, receive, send)
            return
        try:
            await self.app(scope, upload.receive_message, send)
        finally:
            del self.queue.byte_counts[upload]
