"""Overlapping views and pans that are cut from one photo, with the true homography of each."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import cv2
import numpy as np


def compute_homography(quad, size):
    """Return the homography from the photo to a view of `size` whose corners lie at `quad`."""
    corners = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]]) * np.float32(size)
    return cv2.getPerspectiveTransform(np.float32(quad), corners)


def render_view(pixels, homography, size):
    return cv2.warpPerspective(pixels, homography, size, flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE)


def plan_grid(photo_size, shape, overlap, generator, perspective=0.06):
    """Yield the homography and size of (columns, rows) views that cover the photo exactly, in lawnmower order."""
    extent = np.divide(photo_size, 1 + (np.array(shape) - 1) * (1 - overlap))
    size = tuple(extent.round().astype(int).tolist())
    for row in range(shape[1]):
        for column in range(shape[0])[:: -1 if row % 2 else 1]:
            quad = (np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) + np.multiply((column, row), 1 - overlap)) * extent
            is_inner = (quad > 1) & (quad < np.subtract(photo_size, 1))
            quad += is_inner * generator.uniform(-perspective, perspective, (4, 2)) * extent
            yield compute_homography(quad, size), size


def plan_pan(photo_size, frame_width, positions):
    """Return the homography of a full-height frame at each of `positions`, from 0 (left) to 1 (right)."""
    offsets = np.round(np.multiply(positions, photo_size[0] - frame_width))
    return [np.array([[1, 0, -offset], [0, 1, 0], [0, 0, 1.0]]) for offset in offsets]


def render_frames(pixels, homographies, size) -> Iterator[np.ndarray]:
    return (
        cv2.warpPerspective(pixels, homography, size, borderMode=cv2.BORDER_REPLICATE) for homography in homographies
    )


def write_frames(path: Path, frames: Iterable[np.ndarray], frame_rate: int = 10) -> Path:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=frame_rate, options={"crf": "18", "preset": "ultrafast"})
        for index, pixels in enumerate(frames):
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")))
        container.mux(stream.encode())
    return path
