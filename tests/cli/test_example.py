import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from crowdtally.example import draw_crowd


@given(st.integers(0, 300), st.integers(1, 400), st.integers(1, 400), st.integers(0, 100))
def test_every_head_is_inside_the_image(head_count, width, height, seed):
    image, points = draw_crowd(head_count, width, height, seed)
    assert (image.size, image.mode) == ((width, height), "RGB")
    assert (points.shape, points.dtype) == ((head_count, 2), np.float32)
    assert ((points >= 0) & (points < (width, height))).all()


def test_twenty_thousand_heads_are_distinct():
    assert len(np.unique(draw_crowd(20_000)[1].round(), axis=0)) == 20_000


def test_seed_determines_the_image():
    first, repeated, other = (draw_crowd(20, 320, 240, seed)[0].tobytes() for seed in (1, 1, 2))
    assert first == repeated != other


@pytest.mark.parametrize("seed", range(3))
def test_label_is_at_the_top_of_the_drawn_person(seed):
    image, ((x, y),) = draw_crowd(1, 640, 480, seed)
    rows, columns = np.nonzero((np.asarray(image) != np.asarray(draw_crowd(0, 640, 480, seed)[0])).any(axis=2))
    assert 0 < y - rows.min() < 20
    assert columns[rows == rows.min()].mean() == pytest.approx(x, abs=3)


def test_command_writes_a_photo_and_its_labels_and_can_be_repeated(run_cli, tmp_path):
    path = tmp_path / "crowd.jpg"
    for _ in range(2):
        result = run_cli("example", path, "--labels", "--heads", 9, "--width", 200, "--height", 100)
        assert (result.exit_status, result.stdout) == (0, f"{path}\n")
    assert Image.open(path).size == (200, 100)
    np.testing.assert_allclose(np.loadtxt(tmp_path / "crowd.txt"), draw_crowd(9, 200, 100)[1], atol=0.01)


@pytest.mark.parametrize("existing_name", ["crowd.jpg", "crowd.txt"])
def test_command_keeps_an_existing_file(run_cli, tmp_path, existing_name):
    (tmp_path / existing_name).write_text("original")
    assert run_cli("example", tmp_path / "crowd.jpg", "--labels", "--heads", 0).exit_status == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original"]
