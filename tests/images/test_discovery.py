import os
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdtally.csv_rows import build_header, build_row, escape_cell
from crowdtally.images import discovery
from crowdtally.images.discovery import find_images, sort_entries


def create_files(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def list_images(root):
    return [str(path.relative_to(root)) for path in find_images([root])]


def test_images_are_found_recursively_in_name_order(tmp_path):
    expected = ["B.JPG", "a/x.jpg", "b/c/x.png", "café 1.webp", "my.overlay.jpg"]
    skipped = ["notes.txt", "jpg", "._B.JPG", ".cache/x.jpg", "a/x.jpg.overlay.jpg"]
    create_files(tmp_path, reversed(expected + skipped))
    assert list_images(tmp_path) == expected


def test_links_are_followed_without_cycles_and_pipes_are_skipped(tmp_path):
    create_files(tmp_path, ["photos/a/x.jpg", "other/y.jpg"])
    root = tmp_path / "photos"
    for name, target in {"a/up": root, "a/top": tmp_path, "linked": tmp_path / "other", "broken.jpg": "none"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe.jpg")
    assert list_images(root) == ["a/x.jpg", "broken.jpg", "linked/y.jpg"]


def test_explicit_paths_keep_their_order_whatever_their_names():
    assert list(find_images(["missing.txt", ".hidden"])) == [Path("missing.txt"), Path(".hidden")]


def test_unreadable_directory_is_yielded(tmp_path, monkeypatch):
    create_files(tmp_path, ["a/x.jpg", "b/x.jpg"])
    scan_directory = os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scan_directory(path / "none" if path.name == "a" else path))
    assert list_images(tmp_path) == ["a", "b/x.jpg"]


@given(st.lists(st.binary(min_size=1), unique=True))
def test_disk_sort_equals_memory_sort(names):
    entries = [(name, len(name) % 2 == 0) for name in names]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(discovery, "MAX_NAMES_IN_MEMORY", 3)
        assert list(sort_entries(iter(entries))) == sorted(entries)


def test_large_directory_is_not_held_in_memory(monkeypatch):
    monkeypatch.setattr(discovery, "MAX_NAMES_IN_MEMORY", 100)
    list(sort_entries((b"%d" % index, False) for index in range(100)))  # imports sqlite3
    tracemalloc.start()
    entry_count = sum(1 for _ in sort_entries((b"%0100d" % index, False) for index in range(20_000)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert entry_count == 20_000
    assert peak_bytes < 500_000  # the names alone have 2,000,000


@pytest.mark.parametrize(
    ("value", "expected"),
    [("=1+1", "'=1+1"), (" @x", "' @x"), ("-a", "'-a"), ("\tx", "'\tx"), ("a=b", "a=b"), (-1.5, -1.5), (None, None)],
)
def test_escape_cell(value, expected):
    assert escape_cell(value) == expected


def test_failure_row_has_no_count_and_no_formula():
    row = build_row({"image_path": "=a.jpg", "error": "=a.jpg: empty"}, ["gate"])
    cells = dict(zip(build_header(["gate"]), row, strict=True))
    assert {key: value for key, value in cells.items() if value} == {
        "image_path": "./=a.jpg",
        "error": "'=a.jpg: empty",
    }
