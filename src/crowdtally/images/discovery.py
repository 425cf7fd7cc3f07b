"""Find the images in directories, in sorted order and in constant memory."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from crowdtally.images.decoding import IMAGE_SUFFIXES

OVERLAY_SUFFIX = ".overlay.jpg"
MAX_NAMES_IN_MEMORY = 20_000

type Entry = tuple[bytes, bool]  # a name, and whether it is a directory


def has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def is_overlay_name(name: str) -> bool:
    return name.endswith(OVERLAY_SUFFIX) and has_image_suffix(name.removesuffix(OVERLAY_SUFFIX))


def scan_directory(directory: Path) -> Iterator[Entry]:
    """Yield the subdirectories and images, except hidden entries, overlays, and pipes, which would block a reader."""
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            try:
                is_directory = entry.is_dir()
                is_file = entry.is_file() or not Path(entry).exists()  # a broken link is reported, like a bad file
            except OSError:
                is_directory, is_file = False, True
            if is_directory or (is_file and has_image_suffix(entry.name) and not is_overlay_name(entry.name)):
                yield os.fsencode(entry.name), is_directory


def sort_entries(entries: Iterator[Entry]) -> Iterator[Entry]:
    """Sort in memory, or past MAX_NAMES_IN_MEMORY in a temporary SQLite database on disk."""
    first_entries = list(islice(entries, MAX_NAMES_IN_MEMORY))
    if len(first_entries) < MAX_NAMES_IN_MEMORY:
        yield from sorted(first_entries)
        return
    import sqlite3

    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.execute("CREATE TABLE entries (name, is_directory)")
        database.executemany("INSERT INTO entries VALUES (?, ?)", chain(first_entries, entries))
        yield from database.execute("SELECT * FROM entries ORDER BY name")


def walk_directory(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    real_path = directory.resolve()
    if any(ancestor.is_relative_to(real_path) for ancestor in ancestors):  # a cyclic symbolic link
        return
    try:
        for name, is_directory in sort_entries(scan_directory(directory)):
            path = directory / os.fsdecode(name)
            if is_directory:
                yield from walk_directory(path, (*ancestors, real_path))
            else:
                yield path
    except OSError:
        yield directory


def find_images(paths: Iterable[str | Path]) -> Iterator[Path]:
    """Yield each path that is not a directory, and the images under each that is, recursively and sorted by name.

    A missing path and an unreadable directory are yielded too: opening one raises the error that names the cause.
    """
    for path in map(Path, paths):
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises PermissionError before Python 3.14)
            yield from walk_directory(path)
        else:
            yield path
