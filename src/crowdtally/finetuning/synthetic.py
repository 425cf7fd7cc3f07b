"""A seeded synthetic dataset of pellets on a tray, for the guide, the tests and the benchmark."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from crowdtally.errors import UsageError
from crowdtally.example import darken_color, draw_noise

PELLET_COUNT_RANGE = (20, 80)  # per 640 x 480 pixels
PELLET_COLOR, STONE_COLOR = (176, 128, 70), (150, 146, 138)
SUPERSAMPLING = 2


def draw_pellets(seed: int, size: tuple[int, int] = (640, 480)) -> tuple[Image.Image, NDArray[np.float64]]:
    """Return an image and its pellets' centres. Pellets may overlap; the round stones among them are not labelled."""
    generator = np.random.default_rng(seed)
    canvas_size = (size[0] * SUPERSAMPLING, size[1] * SUPERSAMPLING)
    tray = draw_noise(np.random.default_rng(0), (40, 30), canvas_size).point(lambda level: 60 + level // 5)
    canvas = tray.convert("RGB")
    pellet_count = math.ceil(generator.uniform(*PELLET_COUNT_RANGE) * size[0] * size[1] / (640 * 480))
    draw = ImageDraw.Draw(canvas)
    for center in generator.uniform(0, canvas_size, (pellet_count // 3, 2)):
        color = darken_color(STONE_COLOR, generator.uniform(0.7, 1.2))
        draw.circle(center.tolist(), generator.uniform(3, 7) * SUPERSAMPLING, color)
    points = generator.uniform(4, np.subtract(size, 4), (pellet_count, 2))
    for point in points:
        angle, half_length = generator.uniform(0, math.pi), generator.uniform(6, 11)
        offset = half_length * np.array([math.cos(angle), math.sin(angle)])
        ends = (np.concatenate([point - offset, point + offset]) * SUPERSAMPLING).tolist()
        color = darken_color(PELLET_COLOR, generator.uniform(0.75, 1.2))
        draw.line(ends, darken_color(color, 0.6), 9 * SUPERSAMPLING)
        draw.line(ends, color, 6 * SUPERSAMPLING)
    pixels = np.asarray(canvas.filter(ImageFilter.GaussianBlur(1)).reduce(SUPERSAMPLING))
    pixels = pixels * generator.uniform(0.8, 1.2) + generator.normal(0, 3, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), points


def write_pellet_dataset(
    directory: str | Path, train_count: int = 10, test_count: int = 30, size: tuple[int, int] = (640, 480)
) -> Path:
    """Write `train` and `test` directories of images, each beside a text file of `x y` rows."""
    directory = Path(directory)
    if directory.exists():
        raise UsageError(f"{directory} exists: choose another directory")
    for index, split_name in enumerate(["train"] * train_count + ["test"] * test_count):
        image, points = draw_pellets(index, size)
        image_path = directory / split_name / f"tray-{index:03}.jpg"
        image_path.parent.mkdir(parents=True, exist_ok=True)
        image.save(image_path, quality=90)
        np.savetxt(image_path.with_suffix(".txt"), points, "%.2f")
    return directory
