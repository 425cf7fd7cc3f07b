"""Throughput of a directory on a GPU: `python -m benchmarks.gpu IMAGE_DIRECTORY --model fast`."""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle, islice, takewhile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from crowdtally import CrowdCounter
from crowdtally.concurrency import get_core_count, map_concurrently
from crowdtally.images.decoding import IMAGE_SUFFIXES, load_image
from crowdtally.models.model_file import read_model_file
from crowdtally.runtimes.torch_runtime import TorchRuntime

COMPARED_IMAGE_COUNT = 48
LATENCY_REPEAT_COUNT = 10


def cycle_for_duration[T](items: Iterable[T], seconds: float) -> Iterator[T]:
    deadline = time.perf_counter() + seconds
    return takewhile(lambda _: time.perf_counter() < deadline, cycle(items))


def print_throughput(label: str, results: Iterable[Any]) -> None:
    start, cpu_start = time.perf_counter(), time.process_time()
    image_count = max(1, sum(1 for _ in results))
    duration, cpu_duration = time.perf_counter() - start, time.process_time() - cpu_start
    print(f"{label:<44}{image_count / duration:8.0f} images/s {1000 * cpu_duration / image_count:7.2f} ms of CPU each")


def print_latency(label: str, function: Callable[[], Any]) -> None:
    durations = []
    for _ in range(LATENCY_REPEAT_COUNT):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    print(f"{label:<44}{1000 * np.median(durations):8.2f} ms")


def print_stages(counter: CrowdCounter, runtime: TorchRuntime, paths: list[Path], seconds: float) -> None:
    """Time each stage alone: one image at a time, then with every worker. The slowest bounds the throughput."""
    tile = load_image(paths[0])
    print_latency("one image: decoding", lambda: load_image(paths[0]))
    print_latency("one image: copy to pinned memory", lambda: runtime.stage_tile(tile))
    print_latency("one image: copies and network", lambda: runtime.run_network(tile, is_concurrent=False))
    print_latency("one image: file to result", lambda: counter.count_image(paths[0]))
    stages: dict[str, Callable[[Path, bool], Any]] = {
        "decoding": lambda path, _: load_image(path).size,
        "copies and network": lambda *_: len(runtime.run_network(tile, is_concurrent=True)),
    }
    for name, function in stages.items():
        results = map_concurrently(function, cycle_for_duration(paths, seconds), runtime.worker_count)
        print_throughput(f"all workers: {name}", results)

    maps_by_size: dict[tuple[int, int], Any] = {}
    run_network = runtime.run_network

    def replay_maps(tile: Any, *, is_concurrent: bool) -> Any:
        if tile.size not in maps_by_size:
            maps_by_size[tile.size] = run_network(tile, is_concurrent=is_concurrent)
        return maps_by_size[tile.size]

    with patch.object(runtime, "run_network", replay_maps):
        print_throughput("all workers: all but the network", counter.count_images(cycle_for_duration(paths, seconds)))


def print_count_difference(counter: CrowdCounter, paths: list[Path]) -> None:
    paths = list(islice(paths, COMPARED_IMAGE_COUNT))
    device_counts, cpu_counts = (
        np.array([result.count for result in compared.count_images(paths)])
        for compared in (counter, CrowdCounter(counter.model_path))
    )
    differences = np.abs(device_counts - cpu_counts) / cpu_counts.clip(min=1)
    print(
        f"count difference from the CPU's {'int8' if counter.card.quantized else 'float32'} graph, {len(paths)} images:"
        f" total {device_counts.sum() / cpu_counts.sum() - 1:+.3%},"
        f" median {np.median(differences):.3%}, largest {differences.max():.3%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image_directory", type=Path)
    parser.add_argument("--model", default="fast")
    parser.add_argument("--device", default="cuda", help="`cpu` runs the same code without a GPU")
    parser.add_argument("--seconds", type=float, default=3.0, help="duration of the main measurement")
    parser.add_argument("--thread-count", type=int, default=get_core_count())
    arguments = parser.parse_args()
    paths = sorted(path for path in arguments.image_directory.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    if not paths:
        parser.error(f"{arguments.image_directory}: no images")

    counter = CrowdCounter(arguments.model)
    runtime = TorchRuntime(read_model_file(counter.model_path), arguments.device, arguments.thread_count)
    counter.runtime = runtime
    counter.count_image(paths[0])  # loads the CUDA kernels
    for label in ("warm-up", "directory, file to result"):
        print_throughput(label, counter.count_images(cycle_for_duration(paths, arguments.seconds)))
    print(f"{runtime.worker_count} workers; batch shapes captured as CUDA graphs: {sorted(runtime.graphs)}")
    print_count_difference(counter, paths)
    print_stages(counter, runtime, paths, arguments.seconds / 4)


if __name__ == "__main__":
    main()
