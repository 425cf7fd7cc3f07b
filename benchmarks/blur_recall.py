"""Recall and excess of `--blur-heads`: `python -m benchmarks.blur_recall BOXES [DATA ...]`.

BOXES has head boxes that the model never trained on. Of each DATA, the validation split is scored.
A head is the disc with its box's area. It is covered if 95% of its visible part is replaced by a blur that leaves at
most five colour samples across it. A head that is labelled by a point is covered if that point is blurred.
"""

import argparse
import math
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from benchmarks.blur_cases import FRAMINGS, Case, FloatArray, generate_cases, load_case
from crowdtally import CrowdCounter
from crowdtally.datasets.loading import load_dataset
from crowdtally.datasets.splits import select_evaluation_samples
from crowdtally.images.decoding import Size
from crowdtally.visualization.blur import SAMPLES_PER_HEAD, blur_head_discs, locate_heads

MIN_COVERED_SHARE = 0.95
MAX_SAMPLES_PER_HEAD = 5
MIN_OPACITY = 0.9
MIN_EXCESS_OPACITY = 0.5
MAX_NEAR_HEAD_COUNT = 18
ROW_HEAD_COUNT = 1000  # a row ends with the image that reaches this many heads


def measure_opacity(size: Size, heads: FloatArray) -> FloatArray:
    """Return the blur's opacity per pixel, from the contrast that remains of a one-pixel checkerboard."""
    is_white = np.add.outer(np.arange(size[1]), np.arange(size[0])) % 2 == 1
    checkerboard = Image.fromarray(is_white).convert("L")
    blur_head_discs(checkerboard, heads)
    return 1 - np.abs(np.asarray(checkerboard, np.float32) / 127.5 - 1)


def draw_head_mask(size: Size, heads: FloatArray) -> NDArray[np.bool_]:
    mask = Image.new("1", size)
    for x, y, head_size in heads.tolist():
        ImageDraw.Draw(mask).circle((x, y), max(1, head_size / math.sqrt(math.pi)), 1)
    return np.asarray(mask)


def score_case(case: Case, blurred_heads: FloatArray) -> dict[str, float]:
    size, heads = case.image.size, case.heads[case.is_scored]
    sample_sizes = 2 ** np.ceil(np.log2(blurred_heads[:, 2] / SAMPLES_PER_HEAD))
    levels = np.ceil(np.log2(np.maximum(heads[:, 2] / MAX_SAMPLES_PER_HEAD, 1e-3)))
    covered_count = 0
    for level in np.unique(levels):
        is_blurred = measure_opacity(size, blurred_heads[sample_sizes >= 2**level]) >= MIN_OPACITY
        for head in heads[levels == level]:
            covered_count += is_blurred[draw_head_mask(size, head[None])].mean() >= MIN_COVERED_SHARE
    is_excess = (measure_opacity(size, blurred_heads) >= MIN_EXCESS_OPACITY) & ~draw_head_mask(size, case.heads)
    return {"heads": len(heads), "covered": covered_count, "excess": is_excess.mean(), "touched": is_excess.any()}


def print_scores(name: str, cases: Iterable[Case], counter: CrowdCounter) -> None:
    totals: Counter[str] = Counter()
    for case in cases:
        start = time.process_time()
        result = counter.count_image(case.image)
        middle = time.process_time()
        heads = locate_heads(case.image, result)
        totals.update({"images": 1, "counting": middle - start, "search": time.process_time() - middle})
        totals.update(score_case(case, heads))
        if totals["heads"] >= ROW_HEAD_COUNT:
            break
    print(
        f"{name}: {totals['covered']} of {totals['heads']} heads covered;"
        f" {totals['excess'] / totals['images']:.1%} of the area blurred outside heads,"
        f" in {totals['touched']} of {totals['images']} images;"
        f" search {totals['search'] / totals['images']:.2f} s, {totals['search'] / totals['counting']:.1f} x counting",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("boxes", type=Path)
    parser.add_argument("data", type=Path, nargs="*")
    parser.add_argument("--case-count", type=int, default=40, help="images per row, at most")
    options = parser.parse_args()
    counter = CrowdCounter(thread_count=1)
    samples = select_evaluation_samples(load_dataset(options.boxes), "all")
    for name in FRAMINGS:
        print_scores(name, generate_cases(samples, name, options.case_count), counter)
    near_samples = [sample for sample in samples if len(sample.points) <= MAX_NEAR_HEAD_COUNT]
    print_scores("near people", map(load_case, near_samples[: options.case_count]), counter)
    for path in options.data:
        samples = select_evaluation_samples(load_dataset(path), "val")
        print_scores(str(path), map(load_case, samples[: options.case_count]), counter)


if __name__ == "__main__":
    main()
