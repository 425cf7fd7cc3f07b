"""Post events to a webhook from a background thread, so that a slow endpoint never stalls counting."""

import base64
import html
import json
import threading
import time
from collections import deque
from collections.abc import Callable
from http.client import HTTPException
from itertools import count
from typing import Any, NamedTuple
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit

from crowdtally import __version__
from crowdtally.errors import CrowdtallyError, UsageError
from crowdtally.streams.sources import describe_error, redact_source
from crowdtally.video.records import Record, describe_event

REQUEST_TIMEOUT_SECONDS = 5.0
RETRY_DELAYS_SECONDS = (1.0, 2.0, 4.0, 5.0)  # the last one repeats
CLOSE_TIMEOUT_SECONDS = 60.0  # how long the end of a run waits for an endpoint that accepts nothing
MAX_QUEUED_EVENTS = 100_000
PAYLOAD_STATUS_CODES = (
    400,
    413,
    415,
    422,
)  # the endpoint works and rejects this event, which must not block the others


class Failure(NamedTuple):
    cause: str
    is_rejection: bool = False


class RedirectRefuser(request.HTTPRedirectHandler):
    """Following a redirect would drop the body, and could send the credentials to another host."""

    def redirect_request(self, *arguments: Any) -> None:
        return None


class Webhook:
    """Delivers events in order, and retries until the endpoint accepts them.

    `report_failure` receives a message, without the URL's secrets, when an event first fails and when it is dropped.
    """

    def __init__(self, url: str, report_failure: Callable[[str], None]) -> None:
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise UsageError("the webhook must be an http:// or https:// URL, with special characters percent-encoded")
        self.display_url = redact_source(url)
        self.url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self.headers = {"Content-Type": "application/json", "User-Agent": f"crowdtally/{__version__}"}
        if parts.username is not None:
            credentials = unquote(f"{parts.username}:{parts.password or ''}").encode()
            self.headers["Authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
        self.report_failure = report_failure
        self.opener = request.build_opener(RedirectRefuser)
        self.condition = threading.Condition()  # guards `payloads` and `is_closed`
        self.payloads: deque[dict[str, Any]] = deque()  # without the one that is being delivered
        self.is_closed = False
        self.event_count = self.delivered_count = self.dropped_count = self.failure_count = 0
        self.close_timeout_seconds = CLOSE_TIMEOUT_SECONDS
        self.thread = threading.Thread(target=self.deliver_payloads, name="webhook", daemon=True)
        self.thread.start()

    def write_record(self, record: Record) -> None:
        for event in record.events:
            text = html.escape(f"{record.camera_name}: {describe_event(event)}", quote=False)  # chat markup stays text
            with self.condition:
                self.event_count += 1
                if len(self.payloads) >= MAX_QUEUED_EVENTS:
                    self.drop_payload(self.payloads.popleft(), f"more than {MAX_QUEUED_EVENTS:,} events are queued")
                self.payloads.append(record.get_identity() | event | {"text": text})
                self.condition.notify_all()

    def report_cause(self, cause: str) -> None:
        self.report_failure(f"webhook {self.display_url} failed: {cause}")

    def drop_payload(self, payload: dict[str, Any], cause: str) -> None:
        with self.condition:
            self.dropped_count += 1
        self.report_cause(f"{cause}; {payload['type']} is dropped")

    def post_payload(self, payload: dict[str, Any]) -> Failure | None:
        try:
            post = request.Request(self.url, json.dumps(payload).encode(), self.headers)
            self.opener.open(post, timeout=REQUEST_TIMEOUT_SECONDS).close()
        except HTTPError as error:
            error.close()
            return Failure(f"HTTP status {error.code}", error.code in PAYLOAD_STATUS_CODES)
        except URLError as error:
            return Failure(describe_error(error.reason if isinstance(error.reason, Exception) else error))
        except (OSError, HTTPException, ValueError) as error:
            return Failure(describe_error(error))
        return None

    def deliver_payload(self, payload: dict[str, Any]) -> None:
        """Return once `payload` is delivered or rejected repeatedly, or the webhook is closed."""
        rejection_count = 0
        for attempt_index in count():
            failure = self.post_payload(payload)
            if failure is None:
                self.delivered_count += 1
                return
            self.failure_count += 1
            rejection_count += failure.is_rejection
            if rejection_count > len(RETRY_DELAYS_SECONDS):
                self.drop_payload(payload, failure.cause)
                return
            if attempt_index == 0:
                self.report_cause(f"{failure.cause}; {payload['type']} is retried")
            delay = RETRY_DELAYS_SECONDS[min(attempt_index, len(RETRY_DELAYS_SECONDS) - 1)]
            with self.condition:
                if self.condition.wait_for(lambda: self.is_closed, delay):
                    return

    def deliver_payloads(self) -> None:
        while True:
            with self.condition:
                self.condition.notify_all()  # `close` waits for progress
                self.condition.wait_for(lambda: self.payloads or self.is_closed)
                if self.is_closed:
                    return
                payload = self.payloads.popleft()
            self.deliver_payload(payload)

    def close(self) -> None:
        """Deliver the queued events, while one is accepted within each `close_timeout_seconds`. Fail if any is lost."""
        with self.condition:
            deadline, delivered_count = 0.0, -1
            while self.delivered_count + self.dropped_count < self.event_count:
                if self.delivered_count > delivered_count:
                    deadline, delivered_count = time.monotonic() + self.close_timeout_seconds, self.delivered_count
                if not self.condition.wait(deadline - time.monotonic()):
                    break
            self.is_closed = True
            self.condition.notify_all()
        if lost_count := self.event_count - self.delivered_count:
            raise CrowdtallyError(
                f"webhook {self.display_url}: {lost_count} of {self.event_count} events were not delivered"
            )
