"""A check directory: check.json, patches.csv, and a picture of each patch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

from crowdtally.errors import CrowdtallyError, ImageError, UsageError
from crowdtally.files import OutputGuard, has_signature
from crowdtally.inference.counter import CrowdCounter
from crowdtally.survey.progress import ProgressTracker, ignore_progress
from crowdtally.survey.verification.check import (
    CHECK_NAME,
    CHECK_TAG,
    DEFAULT_PATCH_COUNT,
    MAX_PATCH_COUNT,
    Check,
    read_check,
    write_check,
)
from crowdtally.survey.verification.estimation import TooFewPatchesError, VerifiedCount, estimate_total
from crowdtally.survey.verification.sampling import SampleSettings
from crowdtally.survey.verification.sources import (
    MAX_LISTED_FAILURES,
    PICTURE_TAG,
    CheckSource,
    load_check_image,
    locate_image,
    save_picture,
)
from crowdtally.survey.verification.statement import build_verified_statement
from crowdtally.survey.verification.table import TABLE_NAME, extend_table, read_table
from crowdtally.visualization.patches import add_caption, draw_patch, expand_box
from crowdtally.visualization.statement import check_statement_path, write_statement

PICTURE_SIDE_RANGE = (900, 4096)  # a patch is enlarged to the first, and shrunk only past the second


@dataclass(frozen=True)
class PatchSample:
    table_path: Path
    patch_count: int  # listed in the table
    total_patch_count: int
    scope: str
    warnings: tuple[str, ...]
    errors: tuple[str, ...] = ()  # of the inputs that were left out
    archive_directory: Path | None = None  # where a replaced check was moved


def get_picture_path(directory: Path, number: int) -> Path:
    return directory / f"patch-{number:03}.jpg"


def write_pictures(directory: Path, check: Check, track_progress: ProgressTracker) -> None:
    """Write the pictures that are not there yet. An existing one is kept, since a reviewer may have drawn on it."""
    objects = "heads" if check.subject == "people" else check.subject
    listed_numbers = range(1, check.listed_patch_count + 1)
    groups = check.group_patches(n for n in listed_numbers if not get_picture_path(directory, n).exists())
    for image_index, numbers in track_progress(groups.items(), "Drawing patches", len(groups)):
        pixels = load_check_image(directory, check.images[image_index])
        for number in numbers:
            box = check.patches[number - 1].box
            left, top, right, bottom = expand_box(box, pixels.size)
            side = min(max(right - left, bottom - top, PICTURE_SIDE_RANGE[0]), PICTURE_SIDE_RANGE[1])
            picture = draw_patch(pixels, box, check.get_patch_shape(number), side)
            caption = f"Patch {number}: count the {objects} whose centre is inside the outline"
            save_picture(add_caption(picture, caption), get_picture_path(directory, number))


def check_patch_count(patch_count: int) -> None:
    if patch_count < 1:
        raise UsageError(f"patch_count must be at least 1, got {patch_count}")


def add_patches(
    directory: str | Path, patch_count: int, *, track_progress: ProgressTracker = ignore_progress
) -> PatchSample:
    """List the first `patch_count` patches of an existing check. Earlier rows and their counts are kept."""
    check_patch_count(patch_count)
    directory = Path(directory)
    check = read_check(directory)
    listed_count = max(check.listed_patch_count, min(patch_count, len(check.patches)))
    check = check.model_copy(update={"listed_patch_count": listed_count})
    write_pictures(directory, check, track_progress)
    write_check(directory, check)
    extend_table(directory / TABLE_NAME, check)
    is_limited = min(patch_count, check.total_patch_count) > MAX_PATCH_COUNT
    warnings = check.warnings + (f"a check is limited to {MAX_PATCH_COUNT:,} patches",) * is_limited
    return PatchSample(directory / TABLE_NAME, listed_count, check.total_patch_count, check.scope, warnings)


def list_check_files(directory: Path) -> Iterator[Path]:
    """Yield the existing files that have the names of a check's files."""
    for pattern in (CHECK_NAME, TABLE_NAME, "patch-[0-9][0-9][0-9]*.jpg", "frame-[0-9][0-9][0-9][0-9].jpg"):
        yield from sorted(directory.glob(pattern))


def archive_check(directory: Path) -> Path | None:
    """Move an earlier check into a new subdirectory, so that replacing it loses no reviewer's counts."""
    if not (paths := list(list_check_files(directory))):
        return None
    archive_directory = next(path for index in count(1) if not (path := directory / f"replaced-{index}").exists())
    archive_directory.mkdir()
    for path in paths:
        path.rename(archive_directory / path.name)
    return archive_directory


def check_replaced_files(directory: Path, guard: OutputGuard) -> None:
    has_check = has_signature(directory / CHECK_NAME, CHECK_TAG)
    if has_check and not guard.overwrite:
        raise UsageError(
            f"{directory}: it holds a check of other images or options. To add patches to it, give only --output and "
            "--patches. Otherwise choose another directory, or pass --overwrite, which moves it to a subdirectory"
        )
    for path in {directory / CHECK_NAME, *list_check_files(directory)}:
        is_own_table = has_check and path.name == TABLE_NAME
        guard.check_path(path, "" if not has_check else "." if is_own_table else f"{CHECK_TAG}|{PICTURE_TAG}")


def sample_patches(
    paths: str | Path | Iterable[str | Path],
    output_directory: str | Path,
    *,
    patch_count: int = DEFAULT_PATCH_COUNT,
    settings: SampleSettings | None = None,
    counter: CrowdCounter | None = None,
    overwrite: bool = False,
    track_progress: ProgressTracker = ignore_progress,
) -> PatchSample:
    """Draw patches from photos or directories for a reviewer to count. A rerun keeps the counts in the table."""
    check_patch_count(patch_count)
    input_paths = [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths))
    directory = Path(output_directory)
    source = CheckSource(input_paths, directory, settings or SampleSettings(), counter or CrowdCounter())
    archive_directory = None
    if check := find_matching_check(directory, source.compute_digest()):
        write_check(directory, source.update_paths(check))
    else:
        check_replaced_files(directory, OutputGuard([*input_paths, *source.paths], overwrite=overwrite))
        check = source.draw_check(track_progress)
        archive_directory = archive_check(directory)
        write_check(directory, source.save_frames(check))
    sample = add_patches(directory, patch_count, track_progress=track_progress)
    return replace(sample, errors=tuple(source.errors), archive_directory=archive_directory)


def find_matching_check(directory: Path, request_digest: str) -> Check | None:
    try:
        check = read_check(directory)
    except CrowdtallyError:
        return None
    return check if check.request_digest == request_digest else None


def list_image_faults(directory: Path, check: Check) -> Iterator[str]:
    for image in check.images:
        try:
            locate_image(directory, image)
        except ImageError as error:
            yield str(error)


def estimate_count(
    directory: str | Path, *, report_path: str | Path | None = None, blur_heads: bool = False, overwrite: bool = False
) -> VerifiedCount:
    """Estimate the total from the counts in patches.csv. `report_path` names a statement, which needs the images."""
    directory = Path(directory)
    check = read_check(directory)
    if report_path:
        image_paths = [path for image in check.images for path in (directory / image.path, image.name)]
        guard = OutputGuard([directory, *list_check_files(directory), *image_paths], overwrite=overwrite)
        check_statement_path(Path(report_path), guard, "verify", is_blurred=blur_heads)
    counts = read_table(directory / TABLE_NAME, check).counts
    try:
        estimate = estimate_total(check, counts)
    except TooFewPatchesError as error:
        raise TooFewPatchesError(f"{directory / TABLE_NAME}: {error}; fill in the count column from the top") from error
    if report_path:
        load_pixels = partial(load_check_image, directory)
        statement = build_verified_statement(check, counts, estimate, load_pixels, blur_heads=blur_heads)
        write_statement(Path(report_path), [statement], "verify", is_blurred=blur_heads)
    if faults := list(list_image_faults(directory, check)):
        warning = (
            f"the estimate is of the originals of {len(faults):,} image(s): {'; '.join(faults[:MAX_LISTED_FAILURES])}"
        )
        return replace(estimate, warnings=(*estimate.warnings, warning))
    return estimate
