"""An image's output files. Each carries a tag of its source image, and only a file with that tag is ever replaced."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from crowdtally.batch.discovery import OVERLAY_SUFFIX
from crowdtally.batch.jobs import BatchSettings, Job
from crowdtally.errors import ImageError
from crowdtally.files import write_atomically
from crowdtally.inference.result import CountResult

if TYPE_CHECKING:
    from crowdtally.scenes.measurement import SceneResult

DENSITY_SUFFIX = ".density.npy"
MAX_NAME_BYTES = 255
MAX_JPEG_SIDE = 65_500
TAG_SEARCH_BYTES = 128  # a JPEG comment is near the start of the file, and a density map's tag is at the end


def compute_source_id(job: Job) -> str:
    return hashlib.sha256(os.fsencode(os.path.realpath(job.image_path))).hexdigest()[:16]


def build_tag(source_id: str) -> bytes:
    return f"crowdtally 1 {source_id}".encode()


def is_replaceable(path: Path, source_id: str, settings: BatchSettings) -> bool:
    """Return whether `path` is unused, or holds an earlier output of the same image that is not itself an input."""
    if not os.path.lexists(path):
        return True
    if path.is_symlink() or not path.is_file() or path.resolve() in settings.protected_paths:
        return False
    with path.open("rb") as stream:
        head = stream.read(TAG_SEARCH_BYTES)
        stream.seek(-len(head), os.SEEK_END)
        return build_tag(source_id) in head + stream.read()


def select_output_path(directory: Path, job: Job, suffix: str, source_id: str, settings: BatchSettings) -> Path:
    """Return `x.jpg<suffix>` under `directory` or, if that name is taken or too long, `x.<source_id>.jpg<suffix>`."""
    base = directory / job.output_name
    for name in (f"{base.name}{suffix}", f"{base.stem[:48]}.{source_id}{base.suffix[:6]}{suffix}"):
        path = base.with_name(name)
        if len(os.fsencode(name)) <= MAX_NAME_BYTES and is_replaceable(path, source_id, settings):
            return path
    raise ImageError(f"{job.image_path}: its output would overwrite {path}; choose another output directory")


def write_density_map(directory: Path, job: Job, result: CountResult, settings: BatchSettings) -> Path:
    source_id = compute_source_id(job)
    path = select_output_path(directory, job, DENSITY_SUFFIX, source_id, settings)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        np.save(stream, result.density_map)
        stream.write(build_tag(source_id))  # the header gives the array's length, so readers stop before this
    return path


def write_overlay(directory: Path, job: Job, result: CountResult | SceneResult, settings: BatchSettings) -> Path:
    from crowdtally.inference.decoding import load_image
    from crowdtally.visualization.overlay import draw_overlay

    source_id = compute_source_id(job)
    path = select_output_path(directory, job, OVERLAY_SUFFIX, source_id, settings)
    image = load_image(job.image_path, MAX_JPEG_SIDE)
    image = draw_overlay(image, result, settings.overlay_style, blur_heads=settings.blur_heads)
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, "JPEG", quality=92, subsampling="4:4:4", comment=build_tag(source_id))
    return path
