"""Post events to a webhook from a background thread, so that a slow endpoint never stalls counting."""

import base64
import html
import json
import queue
import threading
from collections.abc import Callable
from http.client import HTTPException
from typing import Any
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit

from crowdtally import __version__
from crowdtally.errors import UsageError
from crowdtally.video.records import Record, describe_event
from crowdtally.video.sources import describe_error, redact_source

REQUEST_TIMEOUT_SECONDS = 5.0
RETRY_DELAYS_SECONDS = (1.0, 4.0, 15.0)
MAX_QUEUED_EVENTS = 1000


class RedirectRefuser(request.HTTPRedirectHandler):
    """Following a redirect would drop the body, and could send the credentials to another host."""

    def redirect_request(self, *arguments: Any) -> None:
        return None


class Webhook:
    """Delivers events in order. `report_failure` receives a message, without the URL's secrets, for each failure."""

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
        self.payloads: queue.Queue[dict[str, Any] | None] = queue.Queue()
        self.event_count = self.delivered_count = self.failure_count = 0
        self.closing = threading.Event()
        self.thread = threading.Thread(target=self.deliver_payloads, name="webhook", daemon=True)
        self.thread.start()

    def write_record(self, record: Record) -> None:
        for event in record.events:
            self.event_count += 1
            text = html.escape(f"{record.camera_name}: {describe_event(event)}", quote=False)  # chat markup stays text
            if self.payloads.qsize() >= MAX_QUEUED_EVENTS:
                self.payloads.get()
                self.record_failure(f"more than {MAX_QUEUED_EVENTS} events are queued; the oldest was dropped")
            self.payloads.put(record.get_identity() | event | {"text": text})

    def record_failure(self, message: str) -> None:
        self.failure_count += 1
        self.report_failure(f"webhook {self.display_url} failed: {message}")

    def post_payload(self, payload: dict[str, Any]) -> str | None:
        """Return the cause of a failure."""
        try:
            post = request.Request(self.url, json.dumps(payload).encode(), self.headers)
            self.opener.open(post, timeout=REQUEST_TIMEOUT_SECONDS).close()
        except HTTPError as error:
            error.close()
            return f"HTTP status {error.code}"
        except URLError as error:
            return describe_error(error.reason if isinstance(error.reason, Exception) else error)
        except (OSError, HTTPException, ValueError) as error:
            return describe_error(error)
        return None

    def deliver_payloads(self) -> None:
        while payload := self.payloads.get():
            for attempt_index, delay in enumerate((*RETRY_DELAYS_SECONDS, None)):
                is_last_attempt = delay is None or (attempt_index > 0 and self.closing.is_set())
                cause = self.post_payload(payload)
                if cause is None:
                    self.delivered_count += 1
                    break
                self.record_failure(f"{cause}; {payload['type']} {'is dropped' if is_last_attempt else 'is retried'}")
                if is_last_attempt:
                    break
                self.closing.wait(delay)

    def close(self) -> None:
        """Deliver the queued events, for as long as one is accepted within each request timeout."""
        self.closing.set()
        self.payloads.put(None)
        delivered_count = -1
        while self.thread.is_alive() and self.delivered_count > delivered_count:
            delivered_count = self.delivered_count
            self.thread.join(REQUEST_TIMEOUT_SECONDS)
        if undelivered_count := self.event_count - self.delivered_count:
            self.record_failure(f"{undelivered_count} of {self.event_count} events were not delivered")
