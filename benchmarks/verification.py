"""Verified counts, with labels as the reviewer: `python -m benchmarks.verification DATA [DATA ...]`.

Each DATA's evaluation split is counted once, and its photos of 500 heads or more are sampled with many seeds.
`--timings` measures the commands on synthetic photos instead.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import shapely

from benchmarks.measurement import RSS_UNIT_BYTES
from crowdtally import CountResult, CrowdCounter
from crowdtally.arrays import FloatArray
from crowdtally.datasets.loading import load_dataset
from crowdtally.datasets.splits import select_evaluation_samples
from crowdtally.example import draw_crowd
from crowdtally.inference.grids import CellGrid
from crowdtally.survey.verification.check import Check, Patch
from crowdtally.survey.verification.estimation import estimate_total
from crowdtally.survey.verification.partition import DEFAULT_HEADS_PER_PATCH, partition_region
from crowdtally.survey.verification.sampling import draw_ranks

type Photo = tuple[CountResult, FloatArray]  # with its labelled heads

MIN_HEAD_COUNT = 500
COLLECTION_SIZE = 1000
# A child's peak resident size starts at its parent's, so a small process starts each command.
LAUNCHER_SOURCE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""
MODEL_FAULTS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "finds nothing": lambda density: density * 0,
    "finds 5%": lambda density: density * 0.05,
    "10 times too many": lambda density: density * 10,
    "upside down": lambda density: density[::-1],
}


def apply_fault(photo: Photo, fault: str) -> Photo:
    result, points = photo
    return replace(result, density_map=MODEL_FAULTS[fault](result.density_map)), points


def build_population(photo: Photo, image_count: int = 1, mean_count: float = 0) -> FloatArray:
    """Return each patch's auxiliary value and labelled count. A label outside the frame counts at its edge."""
    result, points = photo
    size = (result.width, result.height)
    grid, region = CellGrid(size, result.density_map.shape, result.cell_size), shapely.box(0, 0, *size)
    table = partition_region(result.density_map, grid, region, DEFAULT_HEADS_PER_PATCH, image_count, mean_count)
    points = points.clip(0, np.subtract(size, 1))
    is_inside = ((points >= table[:, None, :2]) & (points < table[:, None, 2:4])).all(axis=2)
    assert is_inside.sum() == len(points)
    return np.column_stack([table[:, 5], is_inside.sum(axis=1)])


def simulate_review(population: FloatArray, patch_count: int, seed: int) -> tuple[float, float, bool, int]:
    """Return the relative error, the relative width of the interval, whether it covers, and the heads counted."""
    auxiliary_total, truth = population.sum(axis=0)
    ranks = draw_ranks(len(population), seed, patch_count).tolist()
    check = Check.model_construct(
        patches=[Patch(0, (0, 0, 1, 1), rank, population[rank, 0]) for rank in ranks],
        auxiliary_total=auxiliary_total,
        total_patch_count=len(population),
        model_count=0,
        subject="",
        scope="",
    )
    estimate = estimate_total(check, {number: int(population[rank, 1]) for number, rank in enumerate(ranks, 1)})
    low, high = estimate.confidence_interval
    return abs(estimate.count / truth - 1), (high - low) / truth, low <= truth <= high, estimate.reviewer_count


def print_row(name: str, populations: Sequence[FloatArray], patch_count: int, seed_count: int) -> None:
    scores = [simulate_review(item, patch_count, seed) for item in populations for seed in range(seed_count)]
    error, width, coverage, head_count = np.mean(scores, axis=0)
    print(f"| {name} | {patch_count} | {head_count:,.0f} | {error:.1%} | {width:.0%} | {coverage:.0%} |", flush=True)


def score_photos(name: str, photos: Sequence[Photo], seed_count: int) -> None:
    counts, lows, highs = np.transpose([(result.count, *result.prediction_interval) for result, _ in photos])
    truths = np.array([len(points) for _, points in photos])
    error, width = np.abs(counts / truths - 1).mean(), ((highs - lows) / truths).mean()
    coverage = ((lows <= truths) & (truths <= highs)).mean()
    print(f"\n{name}: {len(photos)} photos\n| model | patches | heads counted | error | interval width | coverage |")
    print(f"| alone | 0 | 0 | {error:.1%} | {width:.0%} | {coverage:.0%} |")
    populations = [build_population(photo) for photo in photos]
    for patch_count in (5, 10, 20, 40):
        print_row("as shipped", populations, patch_count, seed_count)
    for fault in MODEL_FAULTS:
        print_row(fault, [build_population(apply_fault(photo, fault)) for photo in photos], 20, seed_count)
    indices = np.random.default_rng(0).integers(len(photos), size=COLLECTION_SIZE)
    missed_photos = [apply_fault(photo, "finds 5%") for photo in photos]
    candidates = [*photos, *missed_photos]
    is_missed = np.arange(COLLECTION_SIZE) % 10 == 0
    for label, selection in (("", indices), (", a tenth missed", indices + len(photos) * is_missed)):
        mean_count = float(np.mean([candidates[index][0].density_map.sum() for index in selection]))
        tables = {index: build_population(candidates[index], COLLECTION_SIZE, mean_count) for index in set(selection)}
        collection = np.concatenate([tables[index] for index in selection])
        for patch_count in (20, 100):
            print_row(f"{COLLECTION_SIZE:,} photos{label}", [collection], patch_count, 10 * seed_count)


def time_command(name: str, *arguments: str | Path) -> None:
    command = [sys.executable, "-c", LAUNCHER_SOURCE, sys.executable, "-m", "crowdtally", *arguments]
    seconds, peak_size = map(float, subprocess.check_output(command).split())
    print(f"| {name} | {seconds:.1f} s | {peak_size * RSS_UNIT_BYTES / 1e6:.0f} MB |", flush=True)


def time_commands(directory: Path) -> None:
    print("| input: command | CPU time | peak memory |")
    small, large = directory / "1 MP.jpg", directory / "48 MP.jpg"
    draw_crowd(1000)[0].save(small)
    draw_crowd(5000, 2000, 1500)[0].resize((8000, 6000)).save(large)
    collections = {directory / f"{size} photos": size for size in (100, COLLECTION_SIZE)}
    for collection, size in collections.items():
        collection.mkdir()
        for index, image in enumerate(islice(cycle([draw_crowd(100 + n, 600, 450, n)[0] for n in range(5)]), size)):
            image.save(collection / f"{index}.jpg")
    for path in (small, large, *collections):
        check, report = directory / f"{path.stem} check", ("--report", directory / f"{path.stem}.html")
        time_command(f"{path.stem}: verify sample", "verify", "sample", path, "--output", check)
        table = check / "patches.csv"
        table.write_text(table.read_text().replace(",\n", ",12\n"))
        time_command(f"{path.stem}: verify estimate", "verify", "estimate", check)
        time_command(f"{path.stem}: verify estimate --report", "verify", "estimate", check, *report)
        if path.is_file():
            time_command(f"{path.stem}: the same, --blur-heads", "verify", "estimate", check, *report, "--blur-heads")
            time_command(f"{path.stem}: count --report", "count", path, "--report", path.with_suffix(".count.html"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", type=Path)
    parser.add_argument("--split")
    parser.add_argument("--model", default="fast")
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--timings", action="store_true")
    arguments = parser.parse_args()
    if arguments.timings:
        with tempfile.TemporaryDirectory() as directory:
            time_commands(Path(directory))
    for path in arguments.data:
        samples = select_evaluation_samples(load_dataset(path), arguments.split)
        samples = [sample for sample in samples if len(sample.points) >= MIN_HEAD_COUNT]
        results = CrowdCounter(arguments.model).count_images(sample.image_path for sample in samples)
        photos = [(result, sample.points.astype(float)) for result, sample in zip(results, samples, strict=True)]
        score_photos(path.name, photos, arguments.seeds)


if __name__ == "__main__":
    main()
