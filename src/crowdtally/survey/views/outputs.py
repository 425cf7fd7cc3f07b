"""The files that `merge` writes: the mosaic and the statement."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image, PngImagePlugin

from crowdtally.errors import UsageError
from crowdtally.files import OutputGuard, build_tag, has_signature, hash_file, write_atomically
from crowdtally.images.discovery import find_images
from crowdtally.visualization.formatting import format_count
from crowdtally.visualization.statement import InputFile, Picture, Statement, describe_figure

if TYPE_CHECKING:
    from crowdtally.survey.views.result import MergedViews

MOSAIC_SUFFIXES = (".jpg", ".jpeg", ".png")
MOSAIC_TAG, BLURRED_MOSAIC_TAG = build_tag("mosaic"), build_tag("blurred-mosaic")
MOSAIC_SIGNATURE = f"{MOSAIC_TAG}|{BLURRED_MOSAIC_TAG}"


def is_mosaic(path: Path) -> bool:
    with suppress(OSError):
        return has_signature(path, MOSAIC_SIGNATURE)
    return False


def find_input_paths(paths: Iterable[str | os.PathLike[str]]) -> Iterator[Path]:
    """Yield the files among `paths` and the photos in its directories, except the mosaics of earlier runs."""
    for path in map(Path, paths):
        yield from (found for found in find_images([path]) if found == path or not is_mosaic(found))


def check_mosaic_path(path: Path, guard: OutputGuard, *, is_blurred: bool) -> None:
    """A blurred mosaic may be published, so an unblurred one does not replace it as an earlier output."""
    if path.suffix.lower() not in MOSAIC_SUFFIXES:
        raise UsageError(f"{path}: the mosaic's suffix must be one of {', '.join(MOSAIC_SUFFIXES)}")
    if not is_blurred and has_signature(path, BLURRED_MOSAIC_TAG):
        raise UsageError(f"{path}: it is a blurred mosaic; pass --blur-heads, or choose another path")
    guard.check_path(path, MOSAIC_SIGNATURE)


def write_mosaic(path: Path, mosaic: Image.Image, *, is_blurred: bool) -> None:
    tag, png_info = BLURRED_MOSAIC_TAG if is_blurred else MOSAIC_TAG, PngImagePlugin.PngInfo()
    png_info.add_text("Creator", tag)
    with write_atomically(path) as temporary_path:
        mosaic.save(temporary_path, quality=90, subsampling="4:4:4", comment=tag, pnginfo=png_info)


def build_statement(merged: MergedViews, mosaic: Image.Image) -> Statement:
    """Describe `merged` for publication. Files are named without their directories."""
    result, group_count = merged.views[0].result, len(merged.groups)
    subject = result.card.subject
    paths = list(dict.fromkeys(view.source_path for view in merged.views))
    all_paths = {*paths, *(Path(failure.image_path or "") for failure in merged.failures)}

    def remove_directories(text: str) -> str:
        for path in sorted(all_paths, key=lambda path: -len(str(path))):
            text = text.replace(str(path), path.name)
        return text

    figure, interval = describe_figure(merged.count, merged.prediction_interval, subject)
    view_count = f"{len(merged.views):,} view{'s' * (len(merged.views) != 1)}"
    method = (
        f"The figure of {figure} ({interval}) is a model's estimate from {view_count}. The views were aligned by the "
        "details that they share, and each spot was counted once, in the view that shows it best. "
        f"{subject.capitalize()} who moved between views can be counted twice or missed, and those outside all views "
        "are not counted."
    )
    if group_count > 1:
        method += (
            f" The views form {group_count:,} groups between which no overlap was found. The figure is their sum, and "
            f"assumes that they show different {subject}."
        )
    warnings = [*merged.warnings, *(f"Not counted in full: {failure.error}" for failure in merged.failures)]
    return Statement(
        title=f"Merged count of {view_count}",
        count=merged.count,
        interval=merged.prediction_interval,
        subject=subject,
        method=method,
        model_name=result.card.name,
        model_hash=result.model_hash,
        inputs=[InputFile(str(path), hash_file(path)) for path in paths],
        pictures=[Picture(mosaic, "Each outline is the region that one view counted, with its number and count.")],
        warnings=[remove_directories(warning) for warning in warnings],
        details={
            f"View {number}: {remove_directories(view.source.name)}": format_count(view.count, subject)
            for number, view in enumerate(merged.views, 1)
        },
    )
