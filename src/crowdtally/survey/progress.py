"""The hook by which a caller observes the long loops of merging and verification."""

from collections.abc import Callable, Iterable
from typing import Any

type ProgressTracker = Callable[[Iterable[Any], str, int | None], Iterable[Any]]  # items, description, total


def ignore_progress(items: Iterable[Any], description: str, total: int | None) -> Iterable[Any]:
    return items
