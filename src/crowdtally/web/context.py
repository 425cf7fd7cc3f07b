"""What the routes share: the model, the limits, the queue and the workers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool

from crowdtally.errors import ImageTooLargeError
from crowdtally.images.decoding import read_image_size
from crowdtally.inference.counter import CrowdCounter
from crowdtally.inference.result import CountResult
from crowdtally.web.admission import RequestQueue
from crowdtally.web.forms import UploadedFile
from crowdtally.web.limits import Limits
from crowdtally.web.live import LiveView
from crowdtally.web.snapshots import SnapshotCodec
from crowdtally.web.workers import WorkerPool


class ServerContext:
    def __init__(self, counter: CrowdCounter, limits: Limits, live_view: LiveView | None) -> None:
        self.counter = counter
        self.limits = limits
        self.live_view = live_view
        self.queue = RequestQueue(limits)
        self.workers = WorkerPool(counter.runtime.worker_count, limits.max_running_pixels)
        self.snapshots = SnapshotCodec(counter.card)

    async def run_image_job[T](self, request: Request, image: UploadedFile, job: Callable[[], T]) -> T:
        """Check the header of `image`, then run `job` when a worker and the memory for its pixels are free."""
        width, height = await run_in_threadpool(read_image_size, image.content)
        if width * height > self.limits.max_pixels:
            raise ImageTooLargeError(f"{width} x {height} exceeds the limit of {self.limits.max_pixels:,} pixels")
        return await self.workers.run_job(request, job, width * height)

    def count_upload(self, image: UploadedFile) -> CountResult:
        """Call from a job."""
        result = self.counter.count_image(image.content, is_concurrent=self.workers.is_concurrent)
        return replace(result, image_path=image.name or None)


async def get_context(request: Request) -> ServerContext:
    context: ServerContext = request.app.state.context
    return context


Context = Annotated[ServerContext, Depends(get_context)]
