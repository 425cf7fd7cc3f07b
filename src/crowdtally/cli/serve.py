"""`crowdtally serve`: the web page and the HTTP API."""

import signal
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated

import typer

from crowdtally.cli.options import DeviceOption, ModelOption, ScaleOption
from crowdtally.errors import require_extra
from crowdtally.web.limits import MEGABYTE, Limits


def run_serve(
    host: Annotated[str, typer.Option(help="Address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="Port to listen on; 0 picks a free one.")] = 8000,
    token: Annotated[
        str | None,
        typer.Option(envvar="CROWDTALLY_TOKEN", help="Token that clients must send. Default: random, where needed."),
    ] = None,
    allowed_hosts: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="Host name of a reverse proxy; needs a token. Repeatable."),
    ] = None,
    cameras_path: Annotated[
        Path | None, typer.Option("--cameras", help="TOML file of cameras for the live view, as for `monitor`.")
    ] = None,
    model: ModelOption = "fast",
    device: DeviceOption = "cpu",
    scale: ScaleOption = None,
    max_body_mb: Annotated[int, typer.Option(min=1, help="Largest request, in megabytes.")] = (
        Limits.max_body_bytes // MEGABYTE
    ),
    max_megapixels: Annotated[int, typer.Option(min=1, help="Largest image.")] = Limits.max_pixels // 10**6,
    queue_size: Annotated[int, typer.Option(min=1, help="Requests held at once; more get 503.")] = Limits.queue_size,
) -> None:
    """Serve a web page and an HTTP API."""
    require_extra("web", "crowdtally serve")
    from crowdtally.images.decoding import MAX_PIXELS
    from crowdtally.inference.counter import CrowdCounter
    from crowdtally.web.app import build_app
    from crowdtally.web.live import LiveView
    from crowdtally.web.server import build_policy, build_server, format_url, open_socket

    counter = CrowdCounter(model, device=device, scale=scale)
    live_view = None
    if cameras_path:
        require_extra("video", "--cameras")
        from crowdtally.video.cameras import load_cameras

        live_view = LiveView(load_cameras(cameras_path), counter)
    limits = Limits(
        max_body_bytes=max_body_mb * MEGABYTE, max_pixels=min(max_megapixels * 10**6, MAX_PIXELS), queue_size=queue_size
    )
    with open_socket(host, port) as listener:
        address, port = listener.getsockname()[:2]
        policy = build_policy(address, token, allowed_hosts or ())
        server = build_server(build_app(counter, policy, limits, live_view))
        generated_token = policy.token if token is None else None  # a token that the user gave is never printed
        # uvicorn raises the signal again after its shutdown; as KeyboardInterrupt, it lets the cameras stop too.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), live_view.monitor if live_view else nullcontext():
            print(f"Serving on {format_url(address, port, generated_token)} (Ctrl+C stops)", file=sys.stderr)
            if generated_token:
                print(f"Token: {generated_token}", file=sys.stderr)
            server.run([listener])
