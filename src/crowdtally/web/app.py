"""Assembles the ASGI application."""

import mimetypes

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from crowdtally import __version__
from crowdtally.inference.counter import CrowdCounter
from crowdtally.web import api_routes, camera_routes, page_routes, review_routes
from crowdtally.web.access import STATIC_PATH_PREFIX, AccessMiddleware, AccessPolicy
from crowdtally.web.admission import AdmissionMiddleware
from crowdtally.web.context import ServerContext
from crowdtally.web.errors import register_error_handlers
from crowdtally.web.limits import Limits
from crowdtally.web.live import LiveView
from crowdtally.web.schemas import describe_errors

mimetypes.add_type("text/javascript", ".js")  # a Windows registry may say text/plain, which browsers refuse for modules


def build_app(counter: CrowdCounter, policy: AccessPolicy, limits: Limits, live_view: LiveView | None) -> FastAPI:
    app = FastAPI(
        title="crowdtally",
        summary="Count and locate people in photos.",
        version=__version__,
        docs_url=None,  # both documentation pages load scripts from a CDN
        redoc_url=None,
        responses=describe_errors(403),
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    context = app.state.context = ServerContext(counter, limits, live_view)
    register_error_handlers(app)
    app.include_router(api_routes.public_router)
    for router in (api_routes.router, camera_routes.router):
        # AccessMiddleware checks the token before the body is read; this dependency only puts it in the description.
        security = [Depends(HTTPBearer(auto_error=False))] if policy.token else []
        app.include_router(router, dependencies=security, responses=describe_errors(401) if policy.token else None)
    app.include_router(page_routes.router)
    app.include_router(review_routes.router)
    app.mount(STATIC_PATH_PREFIX, StaticFiles(directory=page_routes.STATIC_DIRECTORY))
    app.add_middleware(AdmissionMiddleware, queue=context.queue)
    app.add_middleware(AccessMiddleware, policy=policy)  # the last one added runs first
    return app
