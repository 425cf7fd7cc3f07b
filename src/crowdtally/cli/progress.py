"""A progress bar on stderr. Rich is imported only once the work has proved to be long."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from threading import Thread
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

DISPLAY_DELAY_SECONDS = 1.0


def create_progress() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # otherwise results for a pipe would be sent to stderr
    )


def track_progress[T](
    items: Iterable[T], description: str, total: int | Callable[[], int] | None = None
) -> Iterator[T]:
    """Yield `items`, with a bar if stderr is a terminal and they take longer than DISPLAY_DELAY_SECONDS.

    `total` is by default `len(items)`. A callable runs in a background thread once the bar is shown.
    """
    if total is None and isinstance(items, Sized):
        total = len(items)
    iterator, completed_count = iter(items), 0
    display_time = time.monotonic() + DISPLAY_DELAY_SECONDS if sys.stderr.isatty() else float("inf")
    for item in iterator:
        yield item
        completed_count += 1
        if time.monotonic() >= display_time:
            break
    else:
        return
    with create_progress() as progress:
        task = progress.add_task(description, total=None if callable(total) else total, completed=completed_count)
        if callable(total):
            Thread(target=lambda: progress.update(task, total=total()), daemon=True).start()
        for item in iterator:
            yield item
            progress.advance(task)
