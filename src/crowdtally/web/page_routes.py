"""The page and the requests that only it makes. They change with the page, so the OpenAPI description omits them."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from starlette.concurrency import run_in_threadpool

from crowdtally.images.decoding import IMAGE_SUFFIXES, load_image
from crowdtally.scenes.measurement import measure_scene
from crowdtally.scenes.scene import Scene, build_scene, format_scene
from crowdtally.visualization.overlay import MIN_DETECTED_SCORE
from crowdtally.web.context import Context
from crowdtally.web.forms import ImageForm, SceneForm, SnapshotForm, read_form
from crowdtally.web.rendering import build_image_response, build_json_response, draw_heatmap_layer
from crowdtally.web.tables import CountTable, LabelTable, format_counts, format_labels

STATIC_DIRECTORY = Path(__file__).with_name("static")
MAX_PREVIEW_SIDE = 8192  # the texture size that phones can display

router = APIRouter(include_in_schema=False)


@router.get("/")
async def get_page() -> Response:
    return FileResponse(STATIC_DIRECTORY / "index.html")


@router.get("/page/settings")
async def get_settings(context: Context) -> dict[str, Any]:
    return {
        "max_body_bytes": context.limits.max_body_bytes,
        "max_pixels": context.limits.max_pixels,
        "image_suffixes": sorted(IMAGE_SUFFIXES),
        "min_detected_score": MIN_DETECTED_SCORE,
        "has_cameras": context.live_view is not None,
    }


@router.get("/page/example")
async def draw_example(request: Request, context: Context) -> Response:
    from crowdtally.example import draw_crowd

    return await context.workers.run_job(request, lambda: build_image_response(draw_crowd()[0]))


@router.post("/page/analysis")
async def analyze_image(request: Request, context: Context) -> Response:
    """Count, and also return the snapshot from which zones are measured and the heat map is drawn."""
    image = (await read_form(request, ImageForm)).image

    def build_response() -> Response:
        result = context.count_upload(image)
        return build_json_response({"result": result.to_dict(), "snapshot": context.snapshots.encode_result(result)})

    return await context.run_image_job(request, image, build_response)


@router.post("/page/preview")
async def convert_image(request: Request, context: Context) -> Response:
    """Return the image as it was counted, upright, in a format that every browser shows."""
    image = (await read_form(request, ImageForm)).image
    return await context.run_image_job(
        request, image, lambda: build_image_response(load_image(image.content, MAX_PREVIEW_SIDE))
    )


@router.post("/page/heatmap")
async def draw_heatmap(request: Request, context: Context) -> Response:
    snapshot = (await read_form(request, SnapshotForm)).snapshot.content
    return await context.workers.run_job(
        request, lambda: build_image_response(draw_heatmap_layer(context.snapshots.decode_result(snapshot)), "png")
    )


@router.post("/page/measurement")
async def measure_zones(request: Request, context: Context) -> Response:
    form = await read_form(request, SnapshotForm)

    def build_response() -> Response:
        result = context.snapshots.decode_result(form.snapshot.content)
        return build_json_response(measure_scene(result, form.read_scene() or Scene()).to_dict(include_points=False))

    return await run_in_threadpool(build_response)  # outside the worker pool, so a drag does not wait for counts


@router.post("/page/scene")
async def parse_scene_file(request: Request) -> dict[str, Any]:
    scene = await run_in_threadpool((await read_form(request, SceneForm)).read_scene)
    return (scene or Scene()).model_dump(mode="json", exclude_defaults=True)


@router.post("/page/scene-file")
def format_scene_file(tables: dict[str, Any]) -> Response:
    return Response(format_scene(build_scene(tables)), media_type="application/toml")


@router.post("/page/counts")
def format_count_table(table: CountTable) -> Response:
    return Response(format_counts(table), media_type="text/csv")


@router.post("/page/labels")
def format_label_table(table: LabelTable) -> Response:
    return Response(format_labels(table), media_type="text/csv")
