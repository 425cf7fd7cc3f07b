"""The benchmarks' input files. Each function writes `path`; `photo_directory` replaces the typical synthetic crowd."""

import os
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from crowdtally.errors import UsageError
from crowdtally.example import draw_crowd
from crowdtally.images.decoding import load_image
from crowdtally.images.discovery import find_images

STANDARD_SIZE = (1024, 768)
DISTINCT_PHOTO_COUNT = 20
JPEG_QUALITY = 90
FRAME_RATE = 25


def create_typical_photo(photo_directory: Path | None, size: tuple[int, int], index: int) -> Image.Image:
    if photo_directory is None:
        return draw_crowd(width=size[0], height=size[1], seed=index)[0]
    paths = list(islice(find_images([photo_directory]), DISTINCT_PHOTO_COUNT))
    if not paths:
        raise UsageError(f"{photo_directory}: no images")
    return ImageOps.fit(load_image(paths[index % len(paths)]), size)


def write_photo(path: Path, photo_directory: Path | None, width: int, height: int, head_count: int | None) -> None:
    """A given `head_count` is always synthetic."""
    if head_count is None:
        image = create_typical_photo(photo_directory, (width, height), 0)
    else:
        image = draw_crowd(head_count, width, height)[0]
    image.save(path, "JPEG", quality=JPEG_QUALITY)


def write_directory(path: Path, photo_directory: Path | None, image_count: int) -> None:
    """Past DISTINCT_PHOTO_COUNT, the files are hard links to the first ones."""
    path.mkdir()
    for index in range(image_count):
        image_path = path / f"{index:06}.jpg"
        if index < DISTINCT_PHOTO_COUNT:
            create_typical_photo(photo_directory, STANDARD_SIZE, index).save(image_path, quality=JPEG_QUALITY)
        else:
            os.link(path / f"{index % DISTINCT_PHOTO_COUNT:06}.jpg", image_path)


def write_dataset(path: Path, photo_directory: Path | None, image_count: int) -> None:
    """Labels are needed, so a dataset is always synthetic. Its images all differ, or validation would say so."""
    path.mkdir()
    for index in range(image_count):
        image, points = draw_crowd(100 + 60 * (index % 10), seed=index)
        image.save(path / f"{index:06}.jpg", quality=JPEG_QUALITY)
        np.savetxt(path / f"{index:06}.txt", points, "%.2f")


def write_video(path: Path, photo_directory: Path | None, seconds: int, width: int, height: int) -> None:
    """Write an H.264 pan across one photo."""
    import av

    photo = create_typical_photo(photo_directory, (width + 200, height), 0)
    with av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"preset": "veryfast"})
        stream.width, stream.height = width, height
        for index in range(seconds * FRAME_RATE):
            left = abs(index % 400 - 200)
            container.mux(stream.encode(av.VideoFrame.from_image(photo.crop((left, 0, left + width, height)))))
        container.mux(stream.encode())


def write_scene(path: Path, photo_directory: Path | None, zone_count: int) -> None:
    """Write a ground plane whose control quadrilateral is divided into `zone_count` strips."""
    text = """image_size = [1024, 768]
[ground_plane]
image_points = [[120, 700], [900, 700], [700, 300], [300, 300]]
world_points_m = [[0, 0], [12, 0], [12, 20], [0, 20]]
camera_height_m = 11.7
"""
    near, far = np.linspace(120, 900, zone_count + 1).tolist(), np.linspace(300, 700, zone_count + 1).tolist()
    for index in range(zone_count):
        polygon = [[near[index], 700], [near[index + 1], 700], [far[index + 1], 300], [far[index], 300]]
        text += f'[[zones]]\nname = "strip {index}"\npolygon = {polygon}\n'
    path.write_text(text)
