"""Multipart forms, parsed in memory. FastAPI's own parser writes uploads over 1 MB to temporary files."""

from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, WithJsonSchema
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from crowdtally.errors import UsageError
from crowdtally.scenes.scene import Scene, parse_scene
from crowdtally.settings import Settings, validate_settings
from crowdtally.web.limits import MEGABYTE

MAX_PART_COUNT = 8
MAX_SCENE_BYTES = MEGABYTE
MAX_FILE_NAME_LENGTH = 1024


@dataclass(frozen=True, repr=False)
class UploadedFile:
    name: str  # the client's; it is only ever echoed, never opened
    content: bytes


class InMemoryParser(MultiPartParser):
    spool_max_size = 0  # never roll over to disk


def require_file(value: Any) -> Any:
    if not isinstance(value, UploadedFile):
        raise ValueError("must be an uploaded file, not text such as a path or a URL (with curl: -F image=@photo.jpg)")
    return value


def convert_text_to_file(value: Any) -> Any:
    return UploadedFile("scene", value.encode()) if isinstance(value, str) else value


FileField = Annotated[
    UploadedFile, BeforeValidator(require_file), WithJsonSchema({"type": "string", "format": "binary"})
]
SceneField = Annotated[
    UploadedFile | None,
    BeforeValidator(convert_text_to_file),
    WithJsonSchema({"type": "string", "description": "A scene's TOML, as text or as a file, up to 1 MB."}),
    Field(default_factory=lambda: None),
]


class Form(Settings):
    model_config = ConfigDict(defer_build=False)


class ImageForm(Form):
    image: FileField


class SceneForm(Form):
    scene: SceneField

    def read_scene(self) -> Scene | None:
        if self.scene is None:
            return None
        name = self.scene.name or "scene"
        if len(self.scene.content) > MAX_SCENE_BYTES:
            raise HTTPException(413, f"{name}: a scene is limited to {MAX_SCENE_BYTES / MEGABYTE:g} MB")
        try:
            return parse_scene(self.scene.content.decode(), name)
        except UnicodeDecodeError as error:
            raise UsageError(f"{name}: not valid UTF-8 TOML: {error}") from error


class CountForm(SceneForm, ImageForm):
    """An image, and optionally a scene."""


class OverlayForm(CountForm):
    """An image, optionally a scene, and how to draw the result."""

    style: Literal["points", "heatmap"] = "points"
    blur_heads: Literal["true", "false"] = "false"


class SnapshotForm(SceneForm):
    snapshot: FileField


async def read_form[T: Form](request: Request, form_type: type[T]) -> T:
    """Read and validate the body. The image's file name is left in `request.state.image_path`, for error responses."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "multipart/form-data":
        raise HTTPException(415, "the body must be multipart/form-data (with curl: -F image=@photo.jpg)")
    try:
        async with aclosing(request.stream()) as stream:
            parser = InMemoryParser(request.headers, stream, max_files=MAX_PART_COUNT, max_fields=MAX_PART_COUNT)
            parts = await parser.parse()
    except MultiPartException as error:
        raise HTTPException(400, f"the multipart body is invalid: {error.message}") from error
    values: dict[str, str | UploadedFile] = {}
    try:
        for key, part in parts.multi_items():
            if key in values:
                raise HTTPException(422, f"form: the field {key!r} is repeated; send one request for each image")
            if isinstance(part, str):
                values[key] = part
            else:
                values[key] = UploadedFile((part.filename or "")[:MAX_FILE_NAME_LENGTH], part.file.read())
    finally:
        await parts.close()
    form = validate_settings(form_type, values, "form")
    if isinstance(form, ImageForm):
        request.state.image_path = form.image.name
    return form


def describe_form(form_type: type[Form]) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that calls `read_form` with `form_type`."""
    content = {"multipart/form-data": {"schema": form_type.model_json_schema()}}
    return {"requestBody": {"required": True, "content": content}}
