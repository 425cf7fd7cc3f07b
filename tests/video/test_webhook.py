import base64

import pytest

from crowdtally.errors import CrowdtallyError
from crowdtally.video.outputs import webhook as webhook_module
from crowdtally.video.outputs.webhook import Webhook
from crowdtally.video.records import Record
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
        assert [payload["timestamp"] for payload in webhook.payloads] == [3, 4, 5]
        webhook.close_timeout_seconds = 0.1
        with pytest.raises(CrowdtallyError, match="6 of 6 events were not delivered"):
            webhook.close()
    assert_no_secrets("".join(failures))


@pytest.mark.parametrize("status_code", [503, 429, 404])
def test_outage_of_any_length_loses_no_event(status_code):
    failures = []
    with WebhookServer([status_code] * 30) as server:
        webhook = Webhook(server.url, failures.append)
        for timestamp in (1, 2, 3):
            webhook.write_record(create_record(timestamp))
        webhook.close()
    assert [payload["timestamp"] for payload in server.payloads] == [1] * 31 + [2, 3]
    assert (len(failures), webhook.failure_count) == (1, 30)


def test_events_wait_for_an_endpoint_that_refuses_connections():
    with WebhookServer() as server:
        server.stop_server()
        webhook = Webhook(server.url, print)
        for timestamp in (1, 2):
            webhook.write_record(create_record(timestamp))
        wait_until(lambda: webhook.failure_count > 10)
        server.start_server()
        webhook.close()
    assert [payload["timestamp"] for payload in server.payloads] == [1, 2]


def test_rejected_event_does_not_block_the_next():
    with WebhookServer([400] * 3) as server:
        webhook = Webhook(server.url, print)
        for timestamp in (1, 2):
            webhook.write_record(create_record(timestamp))
        with pytest.raises(CrowdtallyError, match="1 of 2 events"):
            webhook.close()
    assert [payload["timestamp"] for payload in server.payloads] == [1, 1, 1, 2]
