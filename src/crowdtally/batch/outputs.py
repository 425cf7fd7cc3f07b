"""An image's output files. Each carries a tag of its source image, by which a later run recognises it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from crowdtally.batch.jobs import BatchSettings, Job
from crowdtally.errors import CrowdtallyError, ImageError, UsageError
from crowdtally.files import OutputGuard, has_signature, hash_file, write_atomically
from crowdtally.images.discovery import OVERLAY_SUFFIX
from crowdtally.inference.result import CountResult

if TYPE_CHECKING:
    from crowdtally.scenes.measurement import SceneResult

DENSITY_SUFFIX = ".density.npy"
MAX_NAME_BYTES = 255
MAX_JPEG_SIDE = 65_500
TAG_SEARCH_BYTES = 128  # a JPEG comment is near the start of the file, and a density map's tag is at the end
BLURRED_SIGNATURE = r"crowdtally 1 \w{16} \w{16} blurred"
UNBLURRED_SIGNATURE = r"crowdtally 1 \w{16}(?! \w{16} blurred)"
MAX_LISTED_PATHS = 3


class SourceId(NamedTuple):
    """An image stays the same one when it is edited, and when it is moved."""

    path_hash: str
    content_hash: str

    @property
    def tag(self) -> bytes:
        return f"crowdtally 1 {self.path_hash} {self.content_hash}".encode()

    @property
    def signature(self) -> str:
        return rf"crowdtally 1 ({self.path_hash}|\w{{16}} {self.content_hash})"


def compute_source_id(job: Job) -> SourceId:
    path = Path(os.path.realpath(job.image_path))
    path_hash = hashlib.sha256(os.fsencode(path)).hexdigest()
    content_hash = hash_file(path) if path.is_file() else path_hash  # a pipe cannot be read again
    return SourceId(path_hash[:16], content_hash[:16])


def find_overlays(settings: BatchSettings, signature: str) -> Iterator[Path]:
    """Yield the overlays under the overlay directory that match `signature` and are not inputs."""
    for path in settings.overlay_directory.rglob(f"*{OVERLAY_SUFFIX}") if settings.overlay_directory else ():
        if has_signature(path, signature, TAG_SEARCH_BYTES) and path.resolve() not in settings.protected_paths:
            yield path


def check_unblurred_run(settings: BatchSettings) -> None:
    """Refuse, before a run, to show faces in a directory that holds blurred overlays, and so may be published."""
    if not settings.blur_heads and (path := next(find_overlays(settings, BLURRED_SIGNATURE), None)):
        raise UsageError(
            f"{settings.overlay_directory} holds blurred overlays, such as {path}: add --blur-heads, or choose "
            "another --overlay-dir"
        )


def check_blurred_run(settings: BatchSettings) -> None:
    """Fail, after a run that blurs, if the directory still shows faces in the overlays of other images."""
    if settings.blur_heads and (paths := sorted(find_overlays(settings, UNBLURRED_SIGNATURE))):
        raise CrowdtallyError(
            f"{settings.overlay_directory} still holds {len(paths):,} unblurred overlay(s) of an earlier run: "
            f"{', '.join(map(str, paths[:MAX_LISTED_PATHS]))}. Delete them before you publish the directory"
        )


def select_output_path(base: Path, suffix: str, source_id: SourceId, signature: str, settings: BatchSettings) -> Path:
    """Return `x.jpg<suffix>` or, if another file has that name or it is too long, `x.<path hash>.jpg<suffix>`."""
    for name in (f"{base.name}{suffix}", f"{base.stem[:48]}.{source_id.path_hash}{base.suffix[:6]}{suffix}"):
        path = base.with_name(name)
        is_usable = len(os.fsencode(name)) <= MAX_NAME_BYTES and path.resolve() not in settings.protected_paths
        if is_usable and not OutputGuard().find_conflict(path, signature):
            return path
    raise ImageError(f"its output would overwrite {path}; choose another output directory")


def write_density_map(directory: Path, job: Job, result: CountResult, settings: BatchSettings) -> Path:
    source_id = compute_source_id(job)
    path = select_output_path(directory / job.output_name, DENSITY_SUFFIX, source_id, source_id.signature, settings)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        np.save(stream, result.density_map)
        stream.write(source_id.tag)  # the header gives the array's length, so readers stop before this
    return path


def write_overlay(directory: Path, job: Job, result: CountResult | SceneResult, settings: BatchSettings) -> Path:
    from crowdtally.images.decoding import load_image
    from crowdtally.visualization.overlay import draw_overlay

    source_id = compute_source_id(job)
    tag, signature = source_id.tag, source_id.signature
    if settings.blur_heads:  # an unblurred overlay never keeps the name, whichever image it shows
        tag, signature = tag + b" blurred", f"{signature}|{UNBLURRED_SIGNATURE}"
    path = select_output_path(directory / job.output_name, OVERLAY_SUFFIX, source_id, signature, settings)
    image = load_image(job.image_path, MAX_JPEG_SIDE)
    image = draw_overlay(image, result, settings.overlay_style, blur_heads=settings.blur_heads)
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, "JPEG", quality=92, subsampling="4:4:4", comment=tag)
    return path
