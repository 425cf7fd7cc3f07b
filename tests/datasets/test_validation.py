import json

import pytest
from PIL import Image

from tests.datasets.helpers import POINTS, write_file, write_image, write_labelled_image


def test_clean_dataset_is_described(tmp_path, run_cli):
    write_labelled_image(tmp_path / "data/train/a$b$.jpg")
    write_labelled_image(tmp_path / "data/test/b.jpg", [])
    result = run_cli("dataset", "validate", tmp_path / "data", "--report-dir", tmp_path / "report")
    assert result.exit_status == 0
    assert "2 images, 3 heads" in result.stdout
    assert "train: 1 images, 3 heads" in result.stdout
    assert "errors: 0, warnings: 0" in result.stdout
    assert sorted(path.name for path in (tmp_path / "report").iterdir()) == ["contact-sheet.jpg", "histogram.png"]


def test_every_fault_is_named_in_one_run(tmp_path, run_cli):
    root = tmp_path / "train"
    for name, points in {
        "good": POINTS,
        "outside": [[500, 500], [1, 2]],
        "nan": [[1, "nan"]],
        "swapped": [[y, x] for x, y in POINTS],
        "twice": POINTS * 2,
        "fractions": [[0.5, 0.25]],
        "truncated": POINTS,
    }.items():
        write_labelled_image(root / f"{name}.jpg", points)
    (root / "truncated.jpg").write_bytes((root / "truncated.jpg").read_bytes()[:-500])
    write_image(root / "unlabelled.jpg")
    write_file(root / "orphan.txt", "1 2")
    write_file(tmp_path / "test/copy.txt", "1 2")
    with Image.open(root / "good.jpg") as image:
        image.resize((150, 75)).save(tmp_path / "test/copy.png")
    result = run_cli("dataset", "validate", tmp_path, "--json")
    causes = {fault["path"].rpartition("/")[2]: fault["cause"] for fault in json.loads(result.stdout)["faults"]}
    expected = {
        "outside.txt": "1 of 2 points are outside the 200 x 100 image",
        "nan.txt": "NaN",
        "swapped.txt": "swapped",
        "twice.txt": "every point is duplicated",
        "fractions.txt": "fractions",
        "truncated.jpg": "truncated",
        "unlabelled.jpg": "no labels",
        "orphan.txt": "not found",
        "copy.png": "two splits",
    }
    assert result.exit_status == 1
    assert causes.keys() == expected.keys()
    assert [name for name, cause in expected.items() if cause not in causes[name]] == []


@pytest.mark.parametrize("content", ["", "x,y\n1,broken"])
def test_report_of_a_dataset_without_points(tmp_path, run_cli, content):
    write_file(write_image(tmp_path / "data/a.jpg").with_suffix(".csv"), content)
    result = run_cli("dataset", "validate", tmp_path / "data", "--report-dir", tmp_path / "report")
    assert ("broken" if content else "no labels") in result.stdout
