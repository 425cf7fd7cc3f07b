"""The public HTTP API."""

from fastapi import APIRouter, Request, Response

from crowdtally import __version__
from crowdtally.images.decoding import load_image
from crowdtally.inference.result import CountResult
from crowdtally.scenes.measurement import SceneResult, measure_scene
from crowdtally.visualization.overlay import render_overlay
from crowdtally.web.context import Context, ServerContext
from crowdtally.web.forms import CountForm, OverlayForm, describe_form, read_form
from crowdtally.web.rendering import MAX_JPEG_SIDE, build_image_response, build_json_response
from crowdtally.web.schemas import JPEG_RESPONSE, UPLOAD_ERRORS, Count, Health, ModelDescription, describe_errors

public_router = APIRouter()
router = APIRouter()


@public_router.get("/health")
async def get_health(context: Context) -> Health:
    """Answers without a token, and while the queue is full."""
    request_count = len(context.queue.byte_counts)
    return Health(version=__version__, request_count=request_count, queue_size=context.limits.queue_size)


@router.get("/model")
async def get_model_card(context: Context) -> ModelDescription:
    """The model's training data, terms, scores and interval calibration."""
    return ModelDescription(**dict(context.counter.card), hash=context.counter.model_hash)


def count_form(context: ServerContext, form: CountForm) -> CountResult | SceneResult:
    scene = form.read_scene()
    result = context.count_upload(form.image)
    return result if scene is None else measure_scene(result, scene)


@router.post(
    "/count", response_model=Count, responses=describe_errors(*UPLOAD_ERRORS), openapi_extra=describe_form(CountForm)
)
async def count_image(request: Request, context: Context) -> Response:
    """Count the people in an image. The answer is that of `crowdtally count --json`."""
    form = await read_form(request, CountForm)
    return await context.run_image_job(
        request, form.image, lambda: build_json_response(count_form(context, form).to_dict())
    )


@router.post(
    "/overlay",
    response_class=Response,
    responses=JPEG_RESPONSE | describe_errors(*UPLOAD_ERRORS),
    openapi_extra=describe_form(OverlayForm),
)
async def draw_overlay(request: Request, context: Context) -> Response:
    """Count an image and draw the result on it, as `crowdtally count --overlay-dir` does."""
    form = await read_form(request, OverlayForm)

    def render_response() -> Response:
        result = count_form(context, form)
        image = load_image(form.image.content, MAX_JPEG_SIDE)
        return build_image_response(
            render_overlay(image, result, style=form.style, blur_heads=form.blur_heads == "true")
        )

    return await context.run_image_job(request, form.image, render_response)
