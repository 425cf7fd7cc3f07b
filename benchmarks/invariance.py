"""How much a count depends on the resolution: `python -m benchmarks.invariance DATA --model fast`.

Each validation image is resized and saved as a JPEG, and its count is compared with that of the original.
"""

import argparse
import io
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

from crowdtally import CrowdCounter
from crowdtally.datasets.loading import load_dataset
from crowdtally.datasets.splits import select_evaluation_samples
from crowdtally.images.decoding import load_image, scale_size

FACTORS = (0.6, 2, 4)
MOSAIC_SIDE = 6  # in images
TOLERANCE = 0.1


def encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def build_mosaic(images: Sequence[Image.Image]) -> Image.Image:
    width, height = images[0].size
    mosaic = Image.new("RGB", (MOSAIC_SIDE * width, MOSAIC_SIDE * height))
    for index, image in enumerate(images):
        mosaic.paste(image, (index % MOSAIC_SIDE * width, index // MOSAIC_SIDE * height))
    return mosaic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="fast")
    parser.add_argument("--split", default="val")
    parser.add_argument("--long-side", type=int, help="resize to this longer side, in place of the fixed factors")
    options = parser.parse_args()
    counter = CrowdCounter(options.model)
    samples = select_evaluation_samples(load_dataset(options.data), options.split)
    images = [load_image(sample.image_path) for sample in samples]
    counts = np.array([result.count for result in counter.count_images(images)])
    if options.long_side:
        sizes = [scale_size(image.size, options.long_side / max(image.size)) for image in images]
        files = (encode_jpeg(image.resize(size)) for image, size in zip(images, sizes, strict=True))
        resized_counts = np.array([result.count for result in counter.count_images(files)])
        print(f"{(resized_counts.round() != counts.round()).sum()} of {len(images)} change their rounded count")
        return
    for factor in FACTORS:
        files = (encode_jpeg(image.resize(scale_size(image.size, factor))) for image in images)
        resized_counts = np.array([result.count for result in counter.count_images(files)])
        changes = np.abs(resized_counts - counts) / counts.clip(min=1)
        print(
            f"x {factor}: total {resized_counts.sum() / counts.sum() - 1:+.1%}, median change {np.median(changes):.1%},"
            f" {(changes <= TOLERANCE).sum()} of {len(images)} within {TOLERANCE:.0%}"
        )
    if len({image.size for image in images}) == 1:
        indices = list(islice(cycle(range(len(images))), MOSAIC_SIDE**2))
        mosaic_count = counter.count_image(encode_jpeg(build_mosaic([images[index] for index in indices]))).count
        print(f"{MOSAIC_SIDE} x {MOSAIC_SIDE} mosaic: {mosaic_count / counts[indices].sum() - 1:+.1%} of its parts")


if __name__ == "__main__":
    main()
