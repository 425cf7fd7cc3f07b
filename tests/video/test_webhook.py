import base64

import pytest

from crowdtally.video import webhook as webhook_module
from crowdtally.video.records import Record
from crowdtally.video.webhook import Webhook
from tests.video.helpers import WebhookServer, assert_no_secrets, wait_until


@pytest.fixture(autouse=True)
def shorten_retry_delays(monkeypatch):
    monkeypatch.setattr(webhook_module, "RETRY_DELAYS_SECONDS", (0.01, 0.01))


def create_record(timestamp):
    return Record("<!channel>", timestamp, None, "lost", [{"type": "camera_lost", "cause": "timed out"}], [])


@pytest.mark.parametrize("status_code", [503, 302])
def test_events_are_retried_in_order_with_credentials(status_code):
    failures = []
    with WebhookServer([status_code]) as server:
        webhook = Webhook(server.url, failures.append)
        for timestamp in (1, 2):
            webhook.write_record(create_record(timestamp))
        webhook.close()
    assert [payload["timestamp"] for payload in server.payloads] == [1, 1, 2]
    assert server.payloads[0]["text"] == "&lt;!channel&gt;: camera lost: timed out"
    authorization = "Basic " + base64.b64encode(b"robot:hunter@2").decode()
    assert set(server.requests) == {("/hooks/PATHTOKEN?key=QUERYTOKEN", authorization)}
    assert failures == [
        f"webhook http://127.0.0.1:{server.port} failed: HTTP status {status_code}; camera_lost is retried"
    ]


def test_unresponsive_endpoint_blocks_nothing_and_bounds_the_queue(monkeypatch):
    monkeypatch.setattr(webhook_module, "MAX_QUEUED_EVENTS", 3)
    monkeypatch.setattr(webhook_module, "REQUEST_TIMEOUT_SECONDS", 600)
    failures = []
    with WebhookServer([None]) as server:
        webhook = Webhook(server.url, failures.append)
        webhook.write_record(create_record(0))
        wait_until(lambda: server.payloads)
        for timestamp in range(1, 6):
            webhook.write_record(create_record(timestamp))
        assert [payload["timestamp"] for payload in webhook.payloads.queue] == [3, 4, 5]
        monkeypatch.setattr(webhook_module, "REQUEST_TIMEOUT_SECONDS", 0.1)
        webhook.close()
        assert "6 of 6 events were not delivered" in failures[-1]
        webhook.payloads.queue.clear()
    assert_no_secrets("".join(failures))
