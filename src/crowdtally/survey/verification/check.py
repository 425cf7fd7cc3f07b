"""A check: the images, and their patches in the order of drawing. It is stored as check.json."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import shapely
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from crowdtally.errors import UsageError
from crowdtally.files import build_tag, write_atomically
from crowdtally.settings import Settings, validate_settings

FORMAT_VERSION = 1
CHECK_NAME = "check.json"
CHECK_TAG = build_tag("check")
DEFAULT_PATCH_COUNT = 20
MAX_PATCH_COUNT = 5000  # later draws are not stored


class CheckImage(Settings):
    name: str  # the photo's or the video's path, as it was given
    sha256: str  # of that file
    size: tuple[PositiveInt, PositiveInt]  # upright
    path: str = ""  # of the pixels, relative to the check directory: the photo, or the saved frame of a video
    timestamp: float | None = None  # of a video's frame, in seconds
    frame_sha256: str | None = None  # of its saved file
    region_wkt: str | None = None  # the pixels that count; None for all

    @property
    def region(self) -> shapely.Geometry:
        return shapely.from_wkt(self.region_wkt) if self.region_wkt else shapely.box(0, 0, *self.size)

    @property
    def label(self) -> str:
        """The name without directories."""
        return Path(self.name).name + ("" if self.timestamp is None else f" at {self.timestamp:.1f} s")

    @model_validator(mode="after")
    def check_region(self) -> Self:
        if self.region_wkt and not shapely.is_valid(shapely.from_wkt(self.region_wkt, on_invalid="ignore")):
            raise ValueError("region_wkt is not a valid geometry")
        return self


class Patch(NamedTuple):
    image_index: NonNegativeInt
    box: tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt]  # left, top, right, bottom
    rank: NonNegativeInt  # among all patches, by image and then from top to bottom
    auxiliary_value: PositiveFloat  # about the model's count


class Check(Settings):
    tag: str = CHECK_TAG
    format_version: int = FORMAT_VERSION
    request_digest: str  # of the inputs and options, by which a rerun recognises its check
    seed: int
    subject: str
    scope: str  # what the total covers, in words
    model_name: str
    model_hash: str
    model_count: NonNegativeFloat
    auxiliary_total: PositiveFloat
    total_patch_count: Annotated[int, Field(gt=0, lt=2**53)]
    listed_patch_count: NonNegativeInt = 0  # how many of `patches` the reviewer was given
    warnings: tuple[str, ...] = ()
    images: tuple[CheckImage, ...]
    patches: Annotated[tuple[Patch, ...], Field(min_length=1, max_length=MAX_PATCH_COUNT)]  # patch 1 is the first

    @model_validator(mode="after")
    def check_patches(self) -> Self:
        if not self.listed_patch_count <= len(self.patches) <= self.total_patch_count:
            raise ValueError("listed_patch_count or total_patch_count does not match the length of patches")
        for number, (image_index, (left, top, right, bottom), *_) in enumerate(self.patches, 1):
            width, height = self.images[image_index].size if image_index < len(self.images) else (0, 0)
            if not (left < right <= width and top < bottom <= height):
                raise ValueError(f"patch {number} is not inside its image")
        return self

    def group_patches(self, numbers: Iterable[int]) -> dict[int, list[int]]:
        """Return the patch `numbers` by image index, so that each image is decoded once."""
        groups: dict[int, list[int]] = {}
        for number in numbers:
            groups.setdefault(self.patches[number - 1].image_index, []).append(number)
        return dict(sorted(groups.items()))

    def get_patch_shape(self, number: int) -> shapely.Geometry:
        """Return the part of the patch's box in which heads count."""
        patch = self.patches[number - 1]
        return (self.images[patch.image_index].region & shapely.box(*patch.box)).buffer(0)


def read_check(directory: Path) -> Check:
    path = directory / CHECK_NAME
    if not path.is_file():
        raise UsageError(f"{directory}: no {CHECK_NAME} here; expected the --output directory of `verify sample`")
    try:
        values = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid JSON: {error}") from error
    version = values.get("format_version") if isinstance(values, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UsageError(f"{path}: format {version} needs a newer crowdtally; this one reads {FORMAT_VERSION}")
    return validate_settings(Check, values, str(path))


def write_check(directory: Path, check: Check) -> None:
    with write_atomically(directory / CHECK_NAME) as temporary_path:
        temporary_path.write_text(json.dumps(check.model_dump()) + "\n")
