"""Error responses. Each is a JSON object whose `error` names the cause, as in `count --json`."""

import json
from collections.abc import Mapping

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from crowdtally.errors import CrowdtallyError, ImageError, ImageTooLargeError, ModelError

MAX_MESSAGE_LENGTH = 2000
MAX_REPORTED_FAULTS = 5


def build_error_response(
    status_code: int, message: str, headers: Mapping[str, str] | None = None, image_path: str | None = None
) -> Response:
    body = ({"image_path": image_path} if image_path else {}) | {"error": message[:MAX_MESSAGE_LENGTH]}
    return Response(json.dumps(body), status_code, headers, "application/json")


def register_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def handle_http_error(request: Request, error: HTTPException) -> Response:
        return build_error_response(error.status_code, error.detail, error.headers)

    @app.exception_handler(CrowdtallyError)
    async def handle_library_error(request: Request, error: CrowdtallyError) -> Response:
        status_code = 413 if isinstance(error, ImageTooLargeError) else 500 if isinstance(error, ModelError) else 422
        message, image_path = str(error), getattr(request.state, "image_path", None)
        if image_path and isinstance(error, ImageError):  # the library names encoded bytes "image"
            message = f"{image_path}: {message.removeprefix('image: ')}"
        return build_error_response(status_code, message, image_path=image_path)

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnection(request: Request, error: ClientDisconnect) -> Response:
        return build_error_response(400, "the client disconnected")

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        faults = error.errors()[:MAX_REPORTED_FAULTS]
        causes = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
        return build_error_response(422, "; ".join(causes))
