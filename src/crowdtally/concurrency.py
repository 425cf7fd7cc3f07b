"""An ordered, lazy map over a thread pool."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

QUEUED_ITEMS_PER_WORKER = 2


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
