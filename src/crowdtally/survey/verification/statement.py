"""The statement of a verified count."""

from collections.abc import Callable, Mapping

from PIL import Image

from crowdtally.inference.head_search import load_search_counter
from crowdtally.survey.verification.check import Check, CheckImage
from crowdtally.survey.verification.estimation import PatchCounts, VerifiedCount
from crowdtally.visualization.blur import obscure_heads
from crowdtally.visualization.formatting import format_count
from crowdtally.visualization.patches import Marks, draw_overview, draw_patch
from crowdtally.visualization.statement import (
    MAX_PICTURE_SIDE,
    InputFile,
    Picture,
    Statement,
    describe_figure,
    encode_picture,
)

MAX_OVERVIEW_COUNT = 12
PATCH_SIDE = 400
INTERVAL_NOTE = (
    "The interval covers sampling error only: the chance of which patches were drawn. It does not cover the "
    "reviewer's mistakes, or anyone who is hidden or outside the picture."
)


def describe_method(check: Check, estimate: VerifiedCount) -> str:
    figure, interval = describe_figure(
        estimate.count, estimate.confidence_interval, check.subject, estimate.reviewer_count
    )
    found = format_count(estimate.reviewer_count, check.subject)
    division = f"Software (crowdtally) divided {check.scope} into {check.total_patch_count:,} patches"
    if estimate.is_exact:
        return f"{division}. A reviewer counted every patch and found {found}, so there is no sampling error."
    text = (
        f"{division}, using a model's estimate of where the {check.subject} are, and drew patches at random. A "
        f"reviewer counted {estimate.patch_count:,} of them, in pictures without the model's points, and found "
        f"{found}. Scaled to the whole by a ratio estimate, that gives {figure} ({interval}). The interval covers "
        "sampling error only."
    )
    if uncounted_count := len(estimate.uncountable_patches) + len(estimate.skipped_patches):
        text += f" It is widened for {uncounted_count:,} drawn patch(es) that the reviewer could not count or skipped."
    return text


def describe_patch(check: Check, counts: PatchCounts, number: int) -> str:
    patch, count = check.patches[number - 1], counts.get(number)
    outcome = "skipped" if number not in counts else "could not be counted" if count is None else f"{count:,} counted"
    left, top, right, bottom = patch.box
    image_label = f"{check.images[patch.image_index].label}, " if len(check.images) > 1 else ""
    return f"Patch {number}: {outcome}. {image_label}x {left} to {right}, y {top} to {bottom}"


def build_verified_statement(
    check: Check,
    counts: PatchCounts,
    estimate: VerifiedCount,
    load_pixels: Callable[[CheckImage], Image.Image],
    *,
    blur_heads: bool,
    marks: Mapping[int, Marks] | None = None,
) -> Statement:
    """`load_pixels` returns a whole upright image; one is held at a time. `marks` are clicks by patch number."""
    overviews: list[Picture] = []
    patches: dict[int, Picture] = {}
    for image_index, numbers in check.group_patches(range(1, max(counts) + 1)).items():
        image = check.images[image_index]
        pixels = load_pixels(image)
        if blur_heads:
            obscure_heads(pixels, load_search_counter().count_image(pixels))
        shapes = {number: check.get_patch_shape(number) for number in numbers}
        if len(overviews) < MAX_OVERVIEW_COUNT:
            caption = f"{image.label}, with the drawn patches." + " Shaded parts do not count." * bool(image.region_wkt)
            overview = draw_overview(pixels, image.region, shapes, MAX_PICTURE_SIDE)
            overviews.append(Picture(encode_picture(overview), caption))
        for number, shape in shapes.items():
            box, patch_marks = check.patches[number - 1].box, (marks or {}).get(number, ())
            picture = draw_patch(pixels, box, shape, PATCH_SIDE, patch_marks)
            patches[number] = Picture(encode_picture(picture), describe_patch(check, counts, number))
    return Statement(
        title=f"Verified count of {check.scope}",
        count=estimate.count,
        interval=estimate.confidence_interval,
        min_count=estimate.reviewer_count,
        subject=check.subject,
        interval_note=INTERVAL_NOTE,
        method=describe_method(check, estimate),
        model_name=check.model_name,
        model_hash=check.model_hash,
        inputs=list(dict.fromkeys(InputFile(image.name, image.sha256) for image in check.images)),
        pictures=overviews,
        patches=[patches[number] for number in sorted(patches)],
        warnings=estimate.warnings,
        details={
            "Patches counted": f"{estimate.patch_count:,} of {check.total_patch_count:,}",
            "Seed": str(check.seed),
            "The model alone": f"{check.model_count:,.1f}",
        },
    )
