"""The cameras that the server was started with. No request can add one, or learn its credentials."""

from fastapi import APIRouter, HTTPException, Response

from crowdtally.images.decoding import load_image
from crowdtally.visualization.overlay import render_overlay
from crowdtally.web.context import Context
from crowdtally.web.live import CameraState
from crowdtally.web.rendering import build_image_response
from crowdtally.web.schemas import JPEG_RESPONSE, describe_errors

MAX_FRAME_SIDE = 1280

router = APIRouter()


@router.get("/cameras")
def list_cameras(context: Context) -> list[CameraState]:
    """Each camera's latest record, recent curves and events. Empty without `--cameras`."""
    return context.live_view.list_states() if context.live_view else []


@router.get("/cameras/{index}/frame", response_class=Response, responses=JPEG_RESPONSE | describe_errors(404, 422))
def draw_frame(index: int, context: Context) -> Response:
    """The latest frame of the camera at `index` in `/cameras`, with its points and zones."""
    record = context.live_view.get_frame_record(index) if context.live_view else None
    if record is None or record.frame is None:
        raise HTTPException(404, f"camera {index} does not exist, or has sent no frame")
    image = load_image(record.frame, MAX_FRAME_SIDE)
    return build_image_response(render_overlay(image, record.measurement) if record.measurement else image)
