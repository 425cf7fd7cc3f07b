"""A directory of blurred overlays may be published, so it never gains or silently keeps an unblurred one."""

from pathlib import Path

import pytest

from tests.batch.helpers import write_photo

OVERLAY_PATH = Path("pub/x.jpg.overlay.jpg")


def read_overlays():
    return {path: path.read_bytes() for path in Path("pub").rglob("*.jpg")}


@pytest.mark.parametrize("is_edited", [False, True])
def test_blurred_overlay_takes_the_name_after_the_directory_is_renamed(run_count, is_edited):
    write_photo(Path("q/x.jpg"))
    run_count("q", "--overlay-dir", "pub")
    unblurred = OVERLAY_PATH.read_bytes()
    Path("q").rename("r")
    if is_edited:
        write_photo(Path("r/x.jpg"), quality=60)
    assert run_count("r", "--overlay-dir", "pub", "--blur-heads").exit_status == 0
    assert read_overlays().keys() == {OVERLAY_PATH} and OVERLAY_PATH.read_bytes() != unblurred


def test_moved_image_replaces_its_own_outputs(run_count):
    write_photo(Path("q/x.jpg"))
    run_count("q", "--overlay-dir", "pub", "--density-dir", "pub")
    run_count(Path("q").rename("r"), "--overlay-dir", "pub", "--density-dir", "pub")
    assert len(list(Path("pub").iterdir())) == 2


@pytest.mark.parametrize("later_input", ["q/x.jpg", "other/y.jpg"])
def test_unblurred_run_is_refused(run_count, later_input):
    write_photo(Path("other/y.jpg"), 5)
    run_count(write_photo(Path("q/x.jpg")), "--overlay-dir", "pub", "--blur-heads")
    overlays = read_overlays()
    result = run_count(later_input, "--overlay-dir", "pub", "--csv", "a.csv", "--overwrite")
    assert result.exit_status == 2 and "add --blur-heads" in result.stderr
    assert read_overlays() == overlays


def test_remaining_unblurred_overlay_is_an_error(run_count):
    run_count(write_photo(Path("q/x.jpg")), "--overlay-dir", "pub")
    result = run_count(Path("q/x.jpg").rename("q/y.jpg"), "--overlay-dir", "pub", "--blur-heads")
    assert result.exit_status == 1 and str(OVERLAY_PATH) in result.stderr
