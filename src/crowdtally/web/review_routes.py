"""The page's verified counts and statements. The page holds the check, so the server keeps nothing."""

import hashlib
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Request, Response
from pydantic import ConfigDict, Field, ValidationError, model_validator
from starlette.concurrency import run_in_threadpool

from crowdtally.errors import UsageError
from crowdtally.images.decoding import load_image
from crowdtally.settings import Settings, describe_validation_error
from crowdtally.survey.verification.check import DEFAULT_PATCH_COUNT, Check
from crowdtally.survey.verification.estimation import TooFewPatchesError, estimate_total
from crowdtally.survey.verification.sampling import SampleSettings, describe_image, draw_check
from crowdtally.survey.verification.statement import build_verified_statement
from crowdtally.visualization.count_statement import build_count_statement
from crowdtally.visualization.patches import expand_box, list_rings
from crowdtally.visualization.statement import InputFile, Statement, describe_figure, generate_page
from crowdtally.web.api_routes import count_form
from crowdtally.web.context import Context
from crowdtally.web.forms import FileField, ImageForm, OverlayForm, SnapshotForm, UploadedFile, read_form

type Coordinate = Annotated[float, Field(ge=0, le=1e6)]

router = APIRouter(include_in_schema=False)


class Answer(Settings):
    status: Literal["open", "counted", "uncountable"]
    marks: list[tuple[Coordinate, Coordinate]]


class Review(Settings):
    """A check of one photo, and an answer for each listed patch."""

    model_config = ConfigDict(defer_build=False)

    check: Check
    answers: list[Answer]

    @model_validator(mode="after")
    def check_lengths(self) -> Self:
        if len(self.check.images) != 1 or len(self.answers) > len(self.check.patches):
            raise ValueError("expected one image, and at most one answer per patch")
        return self

    @property
    def counts(self) -> dict[int, int | None]:
        return {
            number: len(answer.marks) if answer.status == "counted" else None
            for number, answer in enumerate(self.answers, 1)
            if answer.status != "open"
        }


class CheckForm(SnapshotForm, ImageForm):
    """An image, its snapshot, and optionally a scene."""


class VerifiedStatementForm(ImageForm):
    review: FileField
    blur_heads: Literal["true", "false"] = "false"


def describe_upload(image: UploadedFile) -> InputFile:
    return InputFile(image.name or "photo", hashlib.sha256(image.content).hexdigest())


def describe_patch(check: Check, number: int) -> dict[str, Any]:
    """Return the patch's surroundings as a box, and the rings of the part that counts."""
    shape = check.get_patch_shape(number)
    return {"view_box": expand_box(check.patches[number - 1].box, check.images[0].size), "rings": list_rings(shape)}


def build_statement_response(statement: Statement, command: str, *, is_blurred: bool) -> Response:
    return Response(b"".join(generate_page([statement], command, is_blurred=is_blurred)), media_type="text/html")


@router.post("/page/check")
async def draw_patches(request: Request, context: Context) -> dict[str, Any]:
    form = await read_form(request, CheckForm)

    def describe_check() -> dict[str, Any]:
        result, settings = (
            context.snapshots.decode_result(form.snapshot.content),
            SampleSettings(scene=form.read_scene()),
        )
        region = settings.select_region((result.width, result.height))
        check = draw_check([(describe_image(*describe_upload(form.image), result, region), result)], settings)
        patches = [describe_patch(check, number) for number in range(1, len(check.patches) + 1)]
        return {"check": check.model_dump(), "patches": patches, "initial_patch_count": DEFAULT_PATCH_COUNT}

    return await run_in_threadpool(describe_check)


@router.post("/page/estimate")
def estimate_review(review: Review) -> dict[str, Any]:
    """Return the rounded figure in words, or a `message` if too few patches are counted."""
    try:
        estimate = estimate_total(review.check, review.counts)
    except TooFewPatchesError as error:
        return {"message": str(error), "warnings": []}
    interval = estimate.confidence_interval
    figure, interval_text = describe_figure(estimate.count, interval, estimate.subject, estimate.reviewer_count)
    return {"figure": figure, "interval": interval_text, "warnings": estimate.warnings}


@router.post("/page/verified-statement")
async def write_verified_statement(request: Request, context: Context) -> Response:
    form = await read_form(request, VerifiedStatementForm)
    blur_heads = form.blur_heads == "true"

    def build_response() -> Response:
        try:
            review = Review.model_validate_json(form.review.content)
        except ValidationError as error:
            raise UsageError(f"review: {describe_validation_error(error)}") from error
        image, pixels = review.check.images[0], load_image(form.image.content)
        if (image.sha256, image.size) != (describe_upload(form.image).sha256, pixels.size):
            raise UsageError("the review is of another image: its SHA-256 or its size differs")
        check, counts = review.check, review.counts
        marks = {number: review.answers[number - 1].marks for number, count in counts.items() if count}
        statement = build_verified_statement(
            check, counts, estimate_total(check, counts), lambda _: pixels, blur_heads=blur_heads, marks=marks
        )
        return build_statement_response(statement, "verify", is_blurred=blur_heads)

    return await context.run_image_job(request, form.image, build_response)


@router.post("/page/statement")
async def write_count_statement(request: Request, context: Context) -> Response:
    form = await read_form(request, OverlayForm)
    blur_heads = form.blur_heads == "true"

    def build_response() -> Response:
        result, image = count_form(context, form), load_image(form.image.content)
        statement = build_count_statement(
            image, result, describe_upload(form.image), style=form.style, blur_heads=blur_heads
        )
        return build_statement_response(statement, "count", is_blurred=blur_heads)

    return await context.run_image_job(request, form.image, build_response)
