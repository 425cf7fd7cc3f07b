"""Size limits, the bounded queue, the pixel budget and shutdown."""

import http.client
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from PIL import Image

from tests.video.helpers import wait_until
from tests.web.helpers import StubCounter, create_photo, encode_image, post_image, run_server, wait_for_request_count

FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=b"}
PART_HEADER = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a.jpg"\r\n\r\n'


def start_upload(client, content_length, content=b""):
    """Send a request's headers and the start of its body."""
    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port, timeout=30)
    connection.request("POST", "/count", content, FORM_HEADERS | {"Content-Length": str(content_length)})
    return closing(connection)


def test_oversized_body_is_refused_before_it_is_sent(client):
    with start_upload(client, 200_000_001) as connection:
        response = connection.getresponse()
        assert response.status == 413
        assert b"200 MB" in response.read()


@pytest.mark.parametrize(
    ("path", "headers"), [("/count", FORM_HEADERS), ("/page/labels", {"Content-Type": "application/json"})]
)
def test_chunked_body_is_refused_at_the_limit(path, headers):
    with run_server(max_body_bytes=100_000) as client:
        response = client.post(path, content=iter([PART_HEADER, *[b"x" * 10_000] * 11]), headers=headers)
        assert response.status_code == 413
        wait_for_request_count(client, 0)


def test_too_many_pixels_are_refused_from_the_header():
    counter = StubCounter()
    header = encode_image(Image.new("1", (15_000, 15_000)), "PNG")[:200]
    with run_server(counter) as client:
        response = post_image(client, header, name="mosaic.png")
    assert response.status_code == 413
    assert response.json()["error"] == "mosaic.png: 15000 x 15000 exceeds the limit of 210,000,000 pixels"
    assert counter.started_sizes == []


@pytest.mark.parametrize("limits", [{"queue_size": 3}, {"max_queued_bytes": int(3.5 * len(create_photo()))}])
def test_full_queue_answers_503_and_health_still_answers(blocked_counter, limits):
    with run_server(blocked_counter, **limits) as client, ThreadPoolExecutor(3) as executor:
        futures = [executor.submit(post_image, client) for _ in range(3)]
        wait_for_request_count(client, 3)
        refusal = post_image(client)
        blocked_counter.release.set()
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "2")
        assert [future.result().json()["count"] for future in futures] == [48] * 3
        wait_for_request_count(client, 0)
        assert post_image(client).status_code == 200


def test_stalled_upload_times_out_and_frees_its_slot():
    with run_server(upload_idle_timeout_seconds=0.2) as client, start_upload(client, 1000, PART_HEADER) as connection:
        assert connection.getresponse().status == 408
        wait_for_request_count(client, 0)


def test_abandoned_upload_frees_its_slot_without_a_traceback(capfd):
    with run_server() as client:
        with start_upload(client, 1000, PART_HEADER):
            wait_for_request_count(client, 1)
        wait_for_request_count(client, 0)
    assert capfd.readouterr().err == ""


def test_pixel_budget_runs_large_images_one_at_a_time_and_skips_abandoned_ones(blocked_counter):
    body = PART_HEADER + create_photo((700, 500)) + b"\r\n--b--\r\n"
    with run_server(blocked_counter, max_running_pixels=500_000) as client, ThreadPoolExecutor(2) as executor:
        workers = client.server.config.app.state.context.workers
        futures = [executor.submit(post_image, client) for _ in range(2)]
        wait_until(lambda: workers.job_count == 2 and blocked_counter.started_sizes)
        with start_upload(client, len(body), body):
            wait_until(lambda: workers.job_count == 3)
            connection_count = len(client.server.server_state.connections)
        wait_until(lambda: len(client.server.server_state.connections) < connection_count)
        running_pixel_counts = list(workers.running_pixel_counts)
        blocked_counter.release.set()
        assert running_pixel_counts == [800 * 600]
        assert [future.result().status_code for future in futures] == [200, 200]
        wait_for_request_count(client, 0)
    assert blocked_counter.started_sizes == [(800, 600)] * 2


def test_shutdown_finishes_running_and_queued_requests(blocked_counter):
    with run_server(blocked_counter) as client, ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(post_image, client) for _ in range(4)]
        wait_for_request_count(client, 4)
        client.server.should_exit = True
        wait_until(lambda: not client.server.servers[0].is_serving())
        blocked_counter.release.set()
        assert [future.result().json()["count"] for future in futures] == [48] * 4
