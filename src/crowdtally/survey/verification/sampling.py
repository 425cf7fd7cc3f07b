"""Draw the patches of a check, in an order of which every prefix is an equal-probability sample."""

import math
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from crowdtally.errors import UsageError
from crowdtally.inference.grids import CellGrid
from crowdtally.inference.result import CountResult
from crowdtally.scenes.geometry import resolve_geometry
from crowdtally.scenes.schema import Scene
from crowdtally.survey.verification.check import MAX_PATCH_COUNT, Check, CheckImage, Patch
from crowdtally.survey.verification.partition import DEFAULT_HEADS_PER_PATCH, partition_region

GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
HEADS_PER_PATCH_RANGE = (0.5, 1000)


@dataclass(frozen=True, kw_only=True)
class SampleSettings:
    """What is sampled. A scene's ignored areas never count; if it has zones, only they count, or only `zone_name`."""

    seed: int = 0
    heads_per_patch: float = DEFAULT_HEADS_PER_PATCH  # as the model predicts them
    scene: Scene | None = None
    zone_name: str | None = None
    merge: bool = False  # the inputs are overlapping views, in which each spot counts once

    def __post_init__(self) -> None:
        low, high = HEADS_PER_PATCH_RANGE
        if self.seed < 0:
            raise UsageError(f"seed must not be negative, got {self.seed}")
        if not low <= self.heads_per_patch <= high:
            raise UsageError(f"heads_per_patch must be from {low} to {high}, got {self.heads_per_patch:g}")
        if self.merge and self.scene:
            raise UsageError("a scene describes one camera's frame, so --scene cannot be combined with --merge")
        if self.zone_name is not None and not self.zone_names:
            raise UsageError(f"--zone needs a --scene that has a zone named {self.zone_name!r}")

    @property
    def zone_names(self) -> list[str]:
        return [zone.name for zone in self.scene.zones if self.zone_name in (None, zone.name)] if self.scene else []

    def describe_scope(self, image_count: int) -> str:
        """Return, for example, `the zone "gate" of the photo`."""
        if self.merge:
            return f"the area that {image_count:,} merged view(s) show"
        scope = "the photo" if image_count == 1 else f"{image_count:,} photos, added together"
        if names := [f'"{name}"' for name in self.zone_names]:
            scope = f"the {'zone' if len(names) == 1 else 'zones'} {', '.join(names)} of {scope}"
        return scope + (" (without the ignored areas)" if self.scene and self.scene.ignored_areas else "")

    def select_region(self, size: tuple[int, int]) -> shapely.Geometry | None:
        """Return the pixels that count in an image of `size`, or None for all."""
        if self.scene is None:
            return None
        geometry, zone_names = resolve_geometry(self.scene, size), self.zone_names
        if zone_names:
            return shapely.union_all([zone.head_region for zone in geometry.zones if zone.zone.name in zone_names])
        return shapely.box(0, 0, *size) - geometry.ignored_region


def describe_image(name: str, sha256: str, result: CountResult, region: shapely.Geometry | None) -> CheckImage:
    size = (result.width, result.height)
    region_wkt = None if region is None else (region.buffer(0) & shapely.box(0, 0, *size)).buffer(0).wkt
    return CheckImage(name=name, sha256=sha256, size=size, region_wkt=region_wkt)


def draw_ranks(total_patch_count: int, seed: int, draw_count: int = MAX_PATCH_COUNT) -> NDArray[np.intp]:
    """Return the first `draw_count` of a permutation of the ranks.

    Each prefix of the golden-ratio sequence is spread evenly, like a stratified sample. The random rotation makes
    every draw uniform, so each patch is in the first n with probability n / total_patch_count.
    """
    positions = np.arange(total_patch_count) * GOLDEN_RATIO % 1
    ranks = np.searchsorted(np.sort(positions), positions[:draw_count])
    offset = int(np.random.default_rng([seed, total_patch_count]).integers(total_patch_count))
    return (ranks + offset) % total_patch_count


def draw_check(
    counted_images: Iterable[tuple[CheckImage, CountResult]], settings: SampleSettings, request_digest: str = ""
) -> Check:
    """Draw from all of `counted_images`. Their mean count is needed first, so the density maps wait in a spool."""
    images: list[CheckImage] = []
    grids, count_sum = [], 0.0
    with tempfile.SpooledTemporaryFile() as spool:
        for image, result in counted_images:
            if images:
                spool.rollover()  # a collection's maps go to disk, so that memory stays constant
            images.append(image)
            grids.append(CellGrid(image.size, result.density_map.shape, result.cell_size))
            count_sum += result.count
            np.save(spool, result.density_map)
        spool.seek(0)
        frame_count = sum(image.region.area / math.prod(image.size) for image in images)
        options = (settings.heads_per_patch, frame_count, count_sum / len(images))
        tables = [
            partition_region(np.load(spool), grid, image.region, *options)
            for image, grid in zip(images, grids, strict=True)
        ]
    image_indices = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    if not len(image_indices):
        raise UsageError("there is nothing to sample: the scene's zones and ignored areas leave no pixel")
    table = np.concatenate(tables)
    ranks = draw_ranks(len(table), settings.seed)
    rows = zip(
        image_indices[ranks].tolist(),
        table[ranks, :4].astype(int).tolist(),
        ranks.tolist(),
        table[ranks, 5].tolist(),
        strict=True,
    )
    return Check(
        request_digest=request_digest,
        seed=settings.seed,
        subject=result.card.subject,
        scope=settings.describe_scope(len(images)),
        model_name=result.card.name,
        model_hash=result.model_hash,
        model_count=table[:, 4].sum(),
        auxiliary_total=table[:, 5].sum(),
        total_patch_count=len(table),
        images=tuple(images),
        patches=tuple(map(Patch._make, rows)),
    )
