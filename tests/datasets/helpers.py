"""Small images and label files."""

import json
import zlib

import numpy as np
from PIL import Image

from crowdtally.datasets.loading import load_dataset

SIZE = (200, 100)
POINTS = [[10.5, 20.25], [150.0, 75.5], [199.0, 1.0]]


def write_image(path, size=SIZE, **options):
    """Write a smooth image whose content depends on the last three components of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
    pixels = generator.integers(0, 255, (4, 8, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC).save(path, **options)
    return path


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def format_rows(points=POINTS, separator=" "):
    return "".join(f"{x}{separator}{y}\n" for x, y in points)


def write_labelled_image(image_path, points=POINTS):
    write_file(write_image(image_path).with_suffix(".txt"), format_rows(points))


def read_points(path, split="all", **options):
    """Return the points by image name, rounded to hundredths."""
    samples = load_dataset(path, **options).read_split(split)
    return {sample.image_path.name: sample.points.astype(float).round(2).tolist() for sample in samples}
