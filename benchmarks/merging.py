"""Accuracy and speed of `merge`: `python -m benchmarks.merging PHOTO [PHOTO ...] [--timings]`.

Views and pans are cut from each photo. The count error compares the merged count with the photo's own. The seam error
leaves the model out: it compares how many of the photo's points lie in the views' regions with how many there are.
"""

import argparse
import resource
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import shapely
from PIL import Image

from benchmarks.view_cases import plan_grid, plan_pan, render_frames, render_view, write_frames
from crowdtally import CrowdCounter
from crowdtally.example import draw_crowd
from crowdtally.images.decoding import load_image
from crowdtally.survey.views.geometry import transform_points
from crowdtally.survey.views.merging import merge_views

TOLERANCE = 0.07
FRAME_RATE = 10
GRID_CASES = {
    "the whole photo, saved again": ((1, 1), 0),
    "3 views, 30% overlap": ((3, 1), 0.3),
    "3 views, 60% overlap": ((3, 1), 0.6),
    "3 x 2, 40%": ((3, 2), 0.4),
}
SWEEP = np.linspace(0, 1, 20)
PAN_CASES = {"pan": SWEEP, "pan out and back": np.concatenate([SWEEP, SWEEP[-2::-1]])}


def write_views(directory, pixels, shape, overlap, generator):
    """Return the homography of each file. The files' order is shuffled."""
    plans = list(plan_grid(pixels.shape[1::-1], shape, overlap, generator))
    homographies = {}
    for number, (homography, size) in zip(generator.permutation(len(plans)), plans, strict=True):
        path = directory / f"{number:03}.jpg"
        Image.fromarray(render_view(pixels, homography, size)).save(path, quality=95)
        homographies[path] = homography
    return dict(sorted(homographies.items()))


def merge_cases(pixels, counter, directory, generator):
    """Yield each case's name, its result, and the true homography of each of its views."""
    for name, (shape, overlap) in GRID_CASES.items():
        homographies = write_views(directory, pixels, shape, overlap, generator)
        yield name, merge_views(homographies, counter), list(homographies.values())
    size = (pixels.shape[1] // 5 * 2, pixels.shape[0] // 2 * 2)
    for name, positions in PAN_CASES.items():
        homographies = plan_pan(pixels.shape[1::-1], size[0], positions)
        merged = merge_views(write_frames(directory / "pan.mp4", render_frames(pixels, homographies, size)), counter)
        yield name, merged, [homographies[round(view.timestamp * FRAME_RATE)] for view in merged.views]


def measure_accuracy(photo_paths, counter, directory):
    rows = defaultdict(list)
    for seed, path in enumerate(photo_paths):
        pixels, reference = np.asarray(load_image(path)), counter.count_image(path)
        for name, merged, homographies in merge_cases(pixels, counter, directory, np.random.default_rng(seed)):
            owned_count = sum(
                shapely.contains_xy(view.region, transform_points(homography, reference.points)).sum()
                for view, homography in zip(merged.views, homographies, strict=True)
            )
            errors = merged.count / reference.count - 1, owned_count / len(reference.points) - 1
            rows[name].append((*errors, len(merged.groups) > 1))
            scales = " ".join(f"{view.result.scale:.1f}" for view in merged.views)
            print(
                f"{path.name} ({reference.count:.0f} at scale {reference.scale:.1f}), {name}: count {errors[0]:+.1%}, "
                f"seams {errors[1]:+.1%}, {len(merged.groups)} group(s), scales {scales}",
                flush=True,
            )
    print("| case | mean count error | largest | within 7% | largest seam error | split |\n" + "|---" * 6 + "|")
    for name, values in rows.items():
        count_errors, seam_errors, splits = np.abs(values).T
        print(
            f"| {name} | {count_errors.mean():.1%} | {count_errors.max():.1%} | {(count_errors <= TOLERANCE).sum()} of "
            f"{len(values)} | {seam_errors.max():.1%} | {splits.sum():.0f} |"
        )


def measure_timings(counter, directory):
    """Views and frames have about 640 x 360 pixels. The peak memory includes that of drawing the scenes."""

    def print_timing(name, paths):
        start = time.process_time()
        merged = merge_views(paths, counter)
        seconds, peak_mib = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"| {name} | {len(merged.views)} | {len(merged.groups)} | {seconds:.1f} s | {peak_mib:.0f} MiB |",
            flush=True,
        )

    def draw_scene(width, height):
        return np.asarray(draw_crowd(width * height // 1500, width, height)[0])

    print("| input | views | groups | CPU time | peak memory so far |\n" + "|---" * 5 + "|")
    for seconds in (10, 60):
        pixels = draw_scene(640 + 128 * seconds, 360)
        homographies = plan_pan(pixels.shape[1::-1], 640, np.linspace(0, 1, seconds * FRAME_RATE))
        print_timing(
            f"pan, {seconds} s", write_frames(directory / "pan.mp4", render_frames(pixels, homographies, (640, 360)))
        )
    for shape in ((3, 1), (8, 6)):
        pixels = draw_scene(*np.multiply((640, 360), 0.4 + 0.6 * np.array(shape)).astype(int).tolist())
        print_timing(
            f"{shape[0]} x {shape[1]} photos", write_views(directory, pixels, shape, 0.4, np.random.default_rng(0))
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="*", type=Path)
    parser.add_argument("--model", default="fast")
    parser.add_argument("--timings", action="store_true")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    counter = CrowdCounter(arguments.model, thread_count=1)
    with tempfile.TemporaryDirectory() as directory:
        if arguments.photos:
            measure_accuracy(arguments.photos, counter, Path(directory))
        if arguments.timings:
            measure_timings(counter, Path(directory))


if __name__ == "__main__":
    main()
