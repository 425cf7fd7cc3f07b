"""Count photos or merged views for a check, and find their pixels again later."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import shapely
from PIL import Image

from crowdtally.errors import CrowdtallyError, ImageError
from crowdtally.files import build_tag, has_signature, hash_file, write_atomically
from crowdtally.images.decoding import load_image
from crowdtally.images.discovery import find_images
from crowdtally.inference.counter import CountFailure, CrowdCounter
from crowdtally.inference.result import CountResult
from crowdtally.scenes.geometry import SceneError
from crowdtally.survey.progress import ProgressTracker
from crowdtally.survey.verification.check import Check, CheckImage
from crowdtally.survey.verification.sampling import SampleSettings, describe_image, draw_check
from crowdtally.survey.views.merging import merge_views

PICTURE_TAG = build_tag("check-picture")
MAX_LISTED_FAILURES = 3


def is_check_picture(path: Path) -> bool:
    return path.name.startswith(("patch-", "frame-")) and has_signature(path, PICTURE_TAG)


def save_picture(image: Image.Image, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, "JPEG", quality=95, subsampling="4:4:4", comment=PICTURE_TAG)


class CheckSource:
    """The input files of a check. The pictures of an earlier check are not inputs, even in an input directory."""

    def __init__(self, paths: Sequence[Path], directory: Path, settings: SampleSettings, counter: CrowdCounter) -> None:
        self.directory, self.settings, self.counter = directory, settings, counter
        self.paths = [path for path in dict.fromkeys(find_images(paths)) if not is_check_picture(path)]
        if not self.paths:
            raise CrowdtallyError(f"{', '.join(map(str, paths))}: no images found")
        self.hashes: dict[Path, str] = {}
        for path in filter(os.path.isfile, self.paths):
            with suppress(OSError):  # counting reports the cause
                self.hashes[path] = hash_file(path)
        self.errors: list[str] = []
        self.frame_loaders: dict[str, Callable[[], Image.Image]] = {}  # by file name in the check directory

    def compute_digest(self) -> str:
        """Return a hash of everything that determines the draws."""
        settings = self.settings
        scene_json = settings.scene and settings.scene.model_dump_json(exclude_defaults=True)
        options = (settings.seed, float(settings.heads_per_patch), settings.zone_name, settings.merge)
        values = (*self.hashes.values(), self.counter.model_hash, self.counter.scale, scene_json, options)
        return hashlib.sha256(repr(values).encode()).hexdigest()[:16]

    def describe_file(self, path: Path, result: CountResult, region: shapely.Geometry | None) -> CheckImage:
        if path not in self.hashes:
            raise ImageError(f"{path}: a check reads each image again, so it needs a regular file")
        return self.set_path(describe_image(str(path), self.hashes[path], result, region), path)

    def set_path(self, image: CheckImage, path: Path) -> CheckImage:
        relative_path = os.path.relpath(path.resolve(), self.directory.resolve())
        return image.model_copy(update={"name": str(path), "path": relative_path})

    def update_paths(self, check: Check) -> Check:
        """Return `check`, which was drawn from these files, with the present paths of photos that were moved."""
        paths_by_hash = {sha256: path for path, sha256 in self.hashes.items()}
        images = (
            image
            if image.timestamp is not None or (self.directory / image.path).is_file()
            else self.set_path(image, paths_by_hash[image.sha256])
            for image in check.images
        )
        return check.model_copy(update={"images": tuple(images)})

    def count_photos(self, track_progress: ProgressTracker) -> Iterator[tuple[CheckImage, CountResult]]:
        outcomes = self.counter.count_images(self.paths, return_errors=True)
        for path, outcome in zip(self.paths, track_progress(outcomes, "Counting", len(self.paths)), strict=True):
            if isinstance(outcome, CountFailure):
                self.errors.append(str(outcome.error))
                continue
            try:
                region = self.settings.select_region((outcome.width, outcome.height))
            except SceneError as error:
                self.errors.append(f"{path}: {error}")
                continue
            yield self.describe_file(path, outcome, region), outcome
        if len(self.errors) == len(self.paths):
            raise CrowdtallyError("; ".join(self.errors[:MAX_LISTED_FAILURES]))

    def count_views(self, track_progress: ProgressTracker) -> tuple[list[tuple[CheckImage, CountResult]], list[str]]:
        """Return the views that count a region, and the warnings of the merge."""
        merged = merge_views(self.paths, self.counter, return_errors=True, track_progress=track_progress)
        self.errors += [str(failure.error) for failure in merged.failures]
        views = []
        for view in (view for view in merged.views if view.region.area):
            image = self.describe_file(view.source_path, view.result, view.region)
            if view.timestamp is not None:
                frame_name = f"frame-{len(self.frame_loaders) + 1:04}.jpg"
                self.frame_loaders[frame_name] = view.load_image
                image = image.model_copy(update={"path": frame_name, "timestamp": view.timestamp})
            views.append((image, view.result))
        return views, list(merged.warnings)

    def draw_check(self, track_progress: ProgressTracker) -> Check:
        """Count the inputs and draw the patches. A file that fails is left out, and named in the check's warnings."""
        counted_images, warnings = (
            self.count_views(track_progress) if self.settings.merge else (self.count_photos(track_progress), [])
        )
        check = draw_check(counted_images, self.settings, self.compute_digest())
        if self.errors:
            causes = "; ".join(self.errors[:MAX_LISTED_FAILURES])
            warnings.append(f"the total leaves out {len(self.errors):,} file(s) that failed: {causes}")
        for path in sorted(self.paths, key=lambda path: -len(str(path))):  # a statement shows no directory
            warnings = [warning.replace(str(path), path.name) for warning in warnings]
        return check.model_copy(update={"warnings": tuple(warnings)})

    def save_frames(self, check: Check) -> Check:
        """Save the counted frames of videos, so that later steps do not depend on decoding the same frames again."""
        images = list(check.images)
        for index, image in enumerate(images):
            if image.timestamp is not None:
                save_picture(self.frame_loaders[image.path](), self.directory / image.path)
                images[index] = image.model_copy(update={"frame_sha256": hash_file(self.directory / image.path)})
        return check.model_copy(update={"images": tuple(images)})


def locate_image(directory: Path, image: CheckImage) -> Path:
    """Return the unchanged file of `image`: relative to the check `directory`, or else by the path that was given."""
    candidates = [directory / image.path] + [Path(image.name)] * (image.timestamp is None)
    existing_paths = [path for path in candidates if path.is_file()]
    for path in existing_paths:
        if hash_file(path) == (image.frame_sha256 or image.sha256):
            return path
    cause = "has changed since the patches were drawn (its SHA-256 differs)" if existing_paths else "is missing"
    raise ImageError(f"{candidates[-1]}: the image {cause}")


def load_check_image(directory: Path, image: CheckImage) -> Image.Image:
    return load_image(locate_image(directory, image))
