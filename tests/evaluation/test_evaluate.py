import csv
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from crowdtally.evaluation.evaluate import Evaluation, ImageScore
from crowdtally.evaluation.submission import write_submission
from crowdtally.example import draw_crowd
from crowdtally.files import OutputGuard
from crowdtally.inference.counter import count_image
from tests.datasets.helpers import format_rows, write_file, write_labelled_image

ROWS = [
    ImageScore(Path("a"), 10, 13.0, (9, 15), 13, {4: 5, 8: 10}),
    ImageScore(Path("b"), 100, 88.0, (80, 99), 88, {4: 48, 8: 80}),
    ImageScore(Path("c"), 0, 1.0, (0, 2), 1, {4: 0, 8: 0}),
]


def test_metrics():
    expected = {
        "mae": 16 / 3,
        "rmse": (154 / 3) ** 0.5,
        "nae": 0.21,
        "bias": -8 / 3,
        "f1_4px": 0.5,
        "precision_8px": 90 / 102,
        "recall_8px": 90 / 110,
        "interval_coverage": 2 / 3,
    }
    evaluation = Evaluation("name", ROWS)
    assert {key: evaluation.metrics[key] for key in expected} == pytest.approx(expected)
    assert evaluation.select_worst(1) == [ROWS[1]]
    assert [group.name for group in evaluation.group_by_count_range()] == ["0", "1-10", "51-200"]


def test_nae_of_empty_images_is_null():
    assert Evaluation("name", ROWS[2:]).to_dict()["nae"] is None


def test_submission_files(tmp_path):
    points = np.float32([[1.4, 2.6], [99.9, 49.9]])
    result = SimpleNamespace(image_path="images/3610.jpg", count=2.25, points=points, width=100, height=50)
    assert [path.read_text() for path in write_submission([result], tmp_path, OutputGuard())] == [
        "3610 2.2500\n",
        "3610 2 1 3 99 49\n",
    ]


def test_command_scores_the_test_split_as_count_does(tmp_path, run_cli):
    write_labelled_image(tmp_path / "$data$/train/b.jpg")
    image, points = draw_crowd(head_count=40, width=448, height=448)
    image_path = write_file(tmp_path / "$data$/test/a.txt", format_rows(points)).with_suffix(".jpg")
    image.save(image_path)
    result = run_cli(
        "evaluate", tmp_path / "absent", tmp_path / "$data$", "--json", "--report-dir", tmp_path / "report"
    )
    record = json.loads(result.stdout)
    assert result.exit_status == 1
    assert "absent: no such file" in result.stderr
    assert (record["dataset"], record["split"], record["image_count"]) == ("$data$", "test", 1)
    assert record["mae"] == pytest.approx(abs(count_image(image_path).count - 40), abs=1e-3)
    [row] = csv.DictReader((tmp_path / "report/images.csv").read_text().splitlines())
    assert (row["image_path"], row["true_count"]) == (str(image_path), "40")
    assert {path.name for path in (tmp_path / "report").iterdir()} == {
        "images.csv",
        "data-counts.png",
        "data-worst.jpg",
    }


def test_unreadable_image_gives_no_partial_score(tmp_path, run_cli):
    for name in ("a.jpg", "b.jpg"):
        write_labelled_image(tmp_path / name)
    assert "largest errors" in run_cli("evaluate", tmp_path).stdout
    write_file(tmp_path / "b.jpg", "")
    result = run_cli("evaluate", tmp_path)
    assert (result.exit_status, result.stdout) == (1, "")
    assert "b.jpg" in result.stderr


def test_rows_never_replace_a_label_file(tmp_path, run_cli):
    path = write_file(tmp_path / "labels.csv", "image,x,y\na.jpg,1,2\n")
    assert run_cli("evaluate", path, "--csv", path).exit_status == 2
    assert path.read_text() == "image,x,y\na.jpg,1,2\n"
