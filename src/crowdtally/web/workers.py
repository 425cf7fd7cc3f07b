"""The threads that decode and count images, with a bound on the pixels in progress."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from starlette.requests import ClientDisconnect, Request


class WorkerPool:
    """Starts jobs in arrival order. Only the event loop calls `run_job`."""

    def __init__(self, worker_count: int, max_running_pixels: int) -> None:
        self.worker_count = worker_count
        self.max_running_pixels = max_running_pixels
        self.executor = ThreadPoolExecutor(worker_count, thread_name_prefix="request")
        self.running_pixel_counts: list[int] = []
        self.job_count = 0  # waiting and running
        self.order_lock = asyncio.Lock()  # first in, first out, so that small jobs cannot starve a large one
        self.job_finished = asyncio.Event()

    @property
    def is_concurrent(self) -> bool:
        """Whether a running job should keep to one core, because other jobs use or wait for the rest."""
        return self.job_count > 1 and max(self.running_pixel_counts, default=0) < self.max_running_pixels

    def can_start(self, pixel_count: int) -> bool:
        running = self.running_pixel_counts
        return not running or (
            len(running) < self.worker_count and sum(running) + pixel_count <= self.max_running_pixels
        )

    async def run_job[T](self, request: Request, job: Callable[[], T], pixel_count: int = 0) -> T:
        """Return `job()`. It is not run if the client of `request` has disconnected while it waited."""
        self.job_count += 1
        try:
            async with self.order_lock:
                while not self.can_start(pixel_count):
                    self.job_finished.clear()
                    await self.job_finished.wait()
                if await request.is_disconnected():
                    raise ClientDisconnect
                self.running_pixel_counts.append(pixel_count)
            try:
                return await asyncio.get_running_loop().run_in_executor(self.executor, job)
            finally:
                self.running_pixel_counts.remove(pixel_count)
                self.job_finished.set()
        finally:
            self.job_count -= 1
