"""`crowdtally serve` under load, on loopback: `python -m benchmarks.http_load`. Exits with 1 if a target is missed."""

import argparse
import json
import re
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.interfaces import SERVER_START_SECONDS, Input, Workspace
from benchmarks.measurement import TIMEOUT_SECONDS, BenchmarkError, Child, start_python

CLIENT_COUNT = 16
MEBIBYTE = 2**20
BOUNDARY = "crowdtally-load-benchmark"
MIN_THROUGHPUT_RATIO = 0.8
MAX_GROWTH_BYTES = 10 * MEBIBYTE
MAX_PEAK_BYTES = 2048 * MEBIBYTE
MEMORY_SAMPLE_COUNT = 10
INVALID_REQUEST_PERIOD = 20


def encode_form(name: str, content: bytes, scene: str | None = None) -> bytes:
    parts = [(f'name="image"; filename="{name}"', content)] + ([('name="scene"', scene.encode())] if scene else [])
    encoded_parts = (
        f"--{BOUNDARY}\r\nContent-Disposition: form-data; {options}\r\n\r\n".encode() + body + b"\r\n"
        for options, body in parts
    )
    return b"".join(encoded_parts) + f"--{BOUNDARY}--\r\n".encode()


@dataclass(frozen=True)
class Server:
    child: Child
    port: int

    def post_forms(self, bodies: Sequence[bytes]) -> list[tuple[int, bytes]]:
        """Return each status and answer. The clients use http.client, which takes little CPU from the server."""
        headers = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}

        def post_form(body: bytes) -> tuple[int, bytes]:
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)) as connection:
                connection.request("POST", "/count", body, headers)
                response = connection.getresponse()
                return response.status, response.read()

        with ThreadPoolExecutor(CLIENT_COUNT) as executor:
            return list(executor.map(post_form, bodies))


@contextmanager
def start_server(*options: object) -> Iterator[Server]:
    """`child.peak_bytes` is set when the block ends."""
    with start_python("-m", "crowdtally", "serve", "--host", "127.0.0.1", "--port", 0, *options) as child:
        deadline = time.monotonic() + SERVER_START_SECONDS
        while not (match := re.search(r"127\.0\.0\.1:(\d+)/", child.error_path.read_text())):
            if child.process.poll() is not None or time.monotonic() > deadline:
                raise child.describe_failure()
            time.sleep(0.05)
        yield Server(child, int(match[1]))
        child.process.terminate()
        child.wait_for_exit()


def run_count_command(paths: Sequence[Path]) -> tuple[float, list[dict[str, object]]]:
    start = time.perf_counter()
    with start_python("-m", "crowdtally", "count", "--json", *paths) as child:
        if child.process.wait():
            raise child.describe_failure()
        return time.perf_counter() - start, list(map(json.loads, child.output_path.read_text().splitlines()))


def report_result(text: str, is_met: bool) -> bool:
    print(f"{'met   ' if is_met else 'MISSED'} {text}", flush=True)
    return is_met


def measure_throughput(workspace: Workspace, image_count: int) -> bool:
    """Start-up is excluded on both sides: the time of a two-image run is subtracted from the CLI's."""
    directory = Path(workspace.resolve_argument(Input("directory", (image_count,))))
    paths = sorted(directory.iterdir())
    startup_seconds = min(run_count_command(paths[:2])[0] for _ in range(2))
    cli_seconds, expected = run_count_command([directory])
    cli_rate = (image_count - 2) / (cli_seconds - startup_seconds)
    bodies = [encode_form(path.name, path.read_bytes()) for path in paths]
    with start_server() as server:
        server.post_forms(bodies[:4])
        start = time.perf_counter()
        responses = server.post_forms(bodies)
        http_rate = image_count / (time.perf_counter() - start)
    equal_count = sum(
        json.loads(answer) == record | {"image_path": path.name}
        for (_, answer), record, path in zip(responses, expected, paths, strict=True)
    )
    return report_result(
        f"throughput: {CLIENT_COUNT} clients {http_rate:.1f} images/s, CLI {cli_rate:.1f} images/s, ratio "
        f"{http_rate / cli_rate:.0%} (target {MIN_THROUGHPUT_RATIO:.0%}); {equal_count} of {image_count} answers equal",
        equal_count == image_count and http_rate >= MIN_THROUGHPUT_RATIO * cli_rate,
    )


def measure_memory_growth(workspace: Workspace, request_count: int) -> bool:
    """Some requests are invalid, and some have their own scene. `--scale 1` keeps the photo from being enlarged."""
    photo = Path(workspace.resolve_argument(Input("photo", (160, 120, 12), ".jpg"))).read_bytes()

    def build_body(index: int) -> bytes:
        scene = f'[[zones]]\nname = "{index}"\npolygon = [[0, 0], [150, 0], [0, 100]]' if index % 5 == 1 else None
        return encode_form(f"{index}.jpg", photo if index % INVALID_REQUEST_PERIOD else b"not an image", scene)

    sizes, unexpected_count, batch_size = [], 0, request_count // MEMORY_SAMPLE_COUNT
    with start_server("--scale", 1) as server:
        for start in range(0, batch_size * MEMORY_SAMPLE_COUNT, batch_size):
            indices = range(start, start + batch_size)
            responses = server.post_forms([build_body(index) for index in indices])
            for index, (status, _) in zip(indices, responses, strict=True):
                unexpected_count += status != (200 if index % INVALID_REQUEST_PERIOD else 422)
            sizes.append(psutil.Process(server.child.process.pid).memory_info().rss)
    return report_result(
        f"memory after every {batch_size:,} requests: {' '.join(f'{size / MEBIBYTE:.0f}' for size in sizes)} MiB "
        f"(target: growth under {MAX_GROWTH_BYTES // MEBIBYTE} MiB); {unexpected_count} unexpected statuses",
        unexpected_count == 0 and sizes[-1] - sizes[0] < MAX_GROWTH_BYTES,
    )


def measure_large_photos(workspace: Workspace, photo_count: int) -> bool:
    photo = Path(workspace.resolve_argument(Input("photo", (8000, 6000, None), ".jpg"))).read_bytes()
    with start_server() as server:
        start = time.perf_counter()
        responses = server.post_forms([encode_form("large.jpg", photo)] * photo_count)
        seconds = time.perf_counter() - start
    success_count = sum(status == 200 for status, _ in responses)
    return report_result(
        f"{photo_count} photos of 48 megapixels ({len(photo) / 1e6:.0f} MB) at once: {success_count} counted in "
        f"{seconds:.0f} s, peak {server.child.peak_bytes / MEBIBYTE:,.0f} MiB (target {MAX_PEAK_BYTES // MEBIBYTE:,})",
        success_count == photo_count and server.child.peak_bytes <= MAX_PEAK_BYTES,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="A count of 0 skips its measurement.")
    parser.add_argument("--image-count", type=int, default=240, help="1024 x 768 images for the throughput")
    parser.add_argument("--request-count", type=int, default=10_000, help="small requests for the memory growth")
    parser.add_argument("--large-photo-count", type=int, default=CLIENT_COUNT, help="48-megapixel photos at once")
    parser.add_argument("--photos", type=Path, help="a directory of photos to use in place of synthetic crowds")
    arguments = parser.parse_args()
    if any(0 < count < CLIENT_COUNT for count in (arguments.image_count, arguments.request_count)):
        parser.error(f"--image-count and --request-count must be 0 or at least {CLIENT_COUNT}")
    measurements = (
        (measure_throughput, arguments.image_count),
        (measure_memory_growth, arguments.request_count),
        (measure_large_photos, arguments.large_photo_count),
    )
    with TemporaryDirectory() as directory, ProcessPoolExecutor(1) as executor:
        workspace = Workspace(Path(directory), arguments.photos, executor)
        try:
            results = [measure(workspace, count) for measure, count in measurements if count > 0]
        except BenchmarkError as error:
            sys.exit(f"error: {error}")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
