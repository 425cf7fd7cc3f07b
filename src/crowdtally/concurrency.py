"""The number of usable cores, and an ordered, lazy map over a thread pool."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

QUEUED_ITEMS_PER_WORKER = 2
CGROUP_QUOTA_PATH = Path("/sys/fs/cgroup/cpu.max")


def get_core_count() -> int:
    """Return the number of cores that this process may use, given its affinity and its container's quota."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no cgroup, or a quota of "max"
        quota, period = map(int, CGROUP_QUOTA_PATH.read_text().split())
        core_count = min(core_count, math.ceil(quota / period))
    return core_count


def map_concurrently[T, R](function: Callable[[T, bool], R], items: Iterable[T], worker_count: int) -> Iterator[R]:
    """Yield `function(item, is_concurrent)` in input order, reading a bounded number of items ahead.

    A single item runs in the calling thread with `is_concurrent` false, so that it may use every core.
    """
    iterator = iter(items)
    first_items = deque(islice(iterator, 2))
    items = chain((first_items.popleft() for _ in range(len(first_items))), iterator)
    if len(first_items) < 2 or worker_count == 1:
        yield from (function(item, False) for item in items)
        return
    executor = ThreadPoolExecutor(worker_count, thread_name_prefix="crowdtally")
    futures: deque[Future[R]] = deque()
    try:
        for item in items:
            futures.append(executor.submit(function, item, True))
            while futures and (len(futures) > QUEUED_ITEMS_PER_WORKER * worker_count or futures[0].done()):
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
