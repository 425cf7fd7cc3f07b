"""The response types of the OpenAPI description. The library builds the responses; tests hold them to these types."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from crowdtally.models.card import ModelCard

Interval = Annotated[tuple[float, float], Field(description="The 90% prediction interval: low, high.")]


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Failure(Schema):
    image_path: str | None = Field(default=None, description="The uploaded file's name, if it was read.")
    error: str = Field(description="The cause.")


class ModelIdentity(Schema):
    name: str
    hash: str


class ZoneFigures(Schema):
    count: float
    prediction_interval: Interval
    area_m2: float | None
    visible_area_m2: float | None
    people_per_m2: float | None
    peak_people_per_m2: float | None
    peak_window_m2: float | None
    peak_point: tuple[float, float] | None
    warnings: list[str]
    alert_density_factor: float = Field(default=1, description="Present if the heads' sizes imply a higher density.")


class GroundCalibration(Schema):
    camera_height_m: float
    focal_length_px: float
    reprojection_error_px: float


class CountSummary(Schema):
    image_path: str | None = Field(description="The uploaded file's name.")
    width: int
    height: int
    count: float = Field(description="Unrounded, and without the scene's ignored areas.")
    prediction_interval: Interval
    scale: float = Field(description="The resize factor at which the image was counted.")
    subject: str = Field(description="What the model counts.")
    model: ModelIdentity
    warnings: list[str]
    zones: dict[str, ZoneFigures] = Field(default_factory=dict, description="By name; present with a scene.")
    ground_plane: GroundCalibration | None = Field(default=None, description="Present if the scene has one.")


class Count(CountSummary):
    """The object that `crowdtally count --json` prints."""

    points: list[tuple[float, float]] = Field(description="x, y of each head, in pixels of the upright image.")
    point_scores: list[float]


class Health(Schema):
    status: Literal["ok"] = "ok"
    version: str
    request_count: int = Field(description="POST requests that are uploading, waiting or running.")
    queue_size: int


class ModelDescription(ModelCard):
    """The model's card."""

    hash: str


ERROR_DESCRIPTIONS = {
    400: "The multipart body is malformed.",
    401: "The server has a token, and the request does not give it.",
    403: "The Host or Origin header names another site.",
    404: "There is no such camera, or it has no frame.",
    408: "The upload stalled.",
    413: "The body or the image exceeds the server's limit.",
    415: "The body is not multipart/form-data.",
    422: "The image cannot be decoded, the scene is invalid or does not fit it, or a field is invalid.",
    500: "The model failed.",
    503: "The queue is full. Retry after the seconds in Retry-After.",
}
UPLOAD_ERRORS = (400, 408, 413, 415, 422, 500, 503)
JPEG_RESPONSE: dict[int | str, dict[str, Any]] = {
    200: {"description": "A JPEG image.", "content": {"image/jpeg": {"schema": {"type": "string", "format": "binary"}}}}
}


def describe_errors(*status_codes: int) -> dict[int | str, dict[str, Any]]:
    """Return a route's `responses` for `status_codes`."""
    retry_headers = {"headers": {"Retry-After": {"required": True, "schema": {"type": "integer"}}}}
    return {
        code: {"model": Failure, "description": ERROR_DESCRIPTIONS[code]} | (retry_headers if code == 503 else {})
        for code in status_codes
    }
