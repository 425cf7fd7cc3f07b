import json

import numpy as np
import pytest
from PIL import Image

import crowdtally
from tests.datasets.helpers import format_rows, write_file

TRUE_POINTS = {"IMG_1": [(10, 10)], "IMG_2": [(10, 10), (50, 50)], "IMG_3": []}
# The errors are +1, -1 and 0. Of 3 points and 3 heads, 1 matches within 4 pixels and 2 within 8.
COUNT_SCORES = {"mae": 2 / 3, "bias": 0}
POINT_SCORES = COUNT_SCORES | {"f1_4px": 1 / 3, "f1_8px": 2 / 3}
POINT_LINES = "1 2 10 12 90 90\n2 1 50 56\n3 0\n"
RECORDS = [
    {"image_path": "IMG_1.png", "points": [[10, 12], [90, 90]]},
    {"image_path": "C:\\photos\\IMG_2.png", "points": [[50, 56]]},
    {"image_path": "IMG_3.png", "points": []},
]


def write_dataset(directory, points_by_stem):
    for stem, points in points_by_stem.items():
        label_path = write_file(directory / f"{stem}.txt", format_rows(np.reshape(points, (-1, 2))))
        Image.new("RGB", (100, 100), (len(points), 0, 0)).save(label_path.with_suffix(".png"))
    return directory


@pytest.fixture
def evaluate(tmp_path, run_cli, monkeypatch):
    """Write `files`, and score the first one, or the directory that it is in."""
    monkeypatch.setattr("crowdtally.inference.counter.CrowdCounter", None)

    def run_evaluate(files, *options, truth=TRUE_POINTS):
        for name, text in files.items():
            write_file(tmp_path / "output" / name, text)
        path = tmp_path / "output" / next(iter(files)).split("/")[0]
        return run_cli("evaluate", write_dataset(tmp_path / "data", truth), "--predictions", path, "--json", *options)

    return run_evaluate


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"p.txt": POINT_LINES}, POINT_SCORES),
        ({"p.txt": "IMG_3 0\r\nIMG_1 2.0\r\nIMG_2 1\r\n"}, COUNT_SCORES),
        ({"p.csv": "\ufeffCount;File name\n2,00;IMG_1.png\n1,00;IMG_2.png\n0;IMG_3.png\n"}, COUNT_SCORES),
        (
            {"p.csv": "image_path,count,interval_low,interval_high\nIMG_1,2,1,3\nIMG_2,1,0,1.5\nIMG_3,0,0,0\n"},
            COUNT_SCORES | {"interval_coverage": 2 / 3},
        ),
        ({"p.json": "\n".join(map(json.dumps, RECORDS))}, POINT_SCORES),
        ({"p.csv": "image,x,y\nIMG_1.png,10,12\nIMG_1.png,90,90\nIMG_2.png,50,56\nIMG_3.png,,\n"}, POINT_SCORES),
        ({"p/IMG_1.txt": "10 12\n90 90\n", "p/IMG_2.json": "[[50, 56]]", "p/IMG_3.txt": ""}, POINT_SCORES),
        (
            {
                "p/IMG_1.txt": "0 .1 .12 .04 .04\n0 .9 .9 .04 .04\n",
                "p/IMG_2.txt": "0 .5 .56 .04 .04",
                "p/IMG_3.txt": "",
            },
            POINT_SCORES,
        ),
    ],
)
def test_each_format_gives_the_scores_that_apply(evaluate, files, expected):
    record = json.loads(evaluate(files).stdout)
    keys = {*POINT_SCORES, "interval_coverage", "model"}
    assert {key: record[key] for key in keys & record.keys()} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.txt", "1 2\n2 1\n", "images without a prediction: 1, such as"),
        ("p.txt", "1 2\n2 1\n3 0\n4 7\n", "none of the scored images: 1, such as 4"),
        ("p.txt", "IMG_1 2\nIMG_2 1\nIMG_3 0\nimg_3.png 5\n", "images with several predictions: 1"),
        ("p.txt", "1 2\n2 nan\n3 0\n", "2: the count or its interval is NaN"),
        ("p.txt", "1 2 10 12 90\n2 1 50 56\n3 0\n", "line 1: expected an id, N, and 2 numbers"),
        ("p.csv", "image_path,count,error\nIMG_1.png,,truncated\n", "line 2: expected a number in column 2"),
        ("p.csv", "image,count\nIMG_1.png,1,243\n", "line 2: 3 cells where 2 are expected"),
        ("p.jsonl", '{"image_path": "IMG_1.png", "error": "truncated"}', "in place of a count: truncated"),
        ("p.jsonl", '{"image_path": "IMG_1.png", "count": 1}\n{"image_pa', "line 2: "),
        ("p.txt", "", "images without a prediction: 3"),
        ("p.docx", "", "no predictions"),
    ],
)
def test_invalid_predictions_get_no_score(evaluate, name, text, cause):
    result = evaluate({name: text})
    assert (result.exit_status, result.stdout) == (1, "")
    assert f"{name}: " in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize("prefix", ["IMG_", ""])
def test_ids_that_may_be_numbers_or_ranks_need_a_rule(evaluate, prefix):
    truth = {f"{prefix}{number}": [(5, 5)] * number for number in range(1, 11)}
    files = {"p.txt": "".join(f"{number} {number}\n" for number in range(1, 11))}
    result = evaluate(files, truth=truth)
    assert (result.exit_status, result.stdout) == (2, "")
    assert "--prediction-ids rank if id 2 is" in result.stderr
    # By rank, id 2 is image 10, and ids 3 to 10 are images 2 to 9.
    for rule, expected_mae in (("number", 0), ("rank", (8 + 8 * 1) / 10)):
        assert json.loads(evaluate(files, "--prediction-ids", rule, truth=truth).stdout)["mae"] == expected_mae


def test_ranks_are_never_assumed(evaluate):
    assert evaluate({"p.txt": "1 1\n2 0\n"}, truth={"a": [(5, 5)], "b": []}).exit_status == 2


def test_equal_names_in_other_directories_do_not_match(tmp_path, evaluate):
    truth = {"test/a": [(5, 5)], "train/a": []}
    assert json.loads(evaluate({"p.csv": "elsewhere/test/a.png,1"}, truth=truth).stdout)["mae"] == 0
    assert evaluate({"p.csv": "elsewhere/train/a.png,1"}, truth=truth).exit_status == 1
    write_dataset(tmp_path / "other", {"a": []})
    assert evaluate({"p.csv": f"{tmp_path}/other/a.png,1"}, truth=truth).exit_status == 1
    assert "ambiguous" in evaluate({"p.csv": "a.png,1"}, "--split", "all", truth=truth).stderr


def test_report_is_written_and_never_replaces_the_predictions(tmp_path, evaluate):
    files = {"p.txt": "1 2\n2 1\n3 0\n"}
    assert evaluate(files, "--report-dir", tmp_path / "report").exit_status == 0
    assert (tmp_path / "report/images.csv").read_text().splitlines()[1].endswith("IMG_1.png,1,2.0,1.0,,,,,")
    assert evaluate(files, "--csv", tmp_path / "output/p.txt", "--overwrite").exit_status == 2


def test_output_of_count_scores_as_the_model_does(tmp_path, run_cli):
    image, points = crowdtally.draw_crowd(head_count=40, width=448, height=448)
    image_path = write_file(tmp_path / "data/a.txt", format_rows(points)).with_suffix(".png")
    image.save(image_path)
    write_file(tmp_path / "p.jsonl", run_cli("count", image_path, "--json", "--csv", tmp_path / "p.csv").stdout)
    samples = crowdtally.load_dataset(tmp_path / "data").read_split("all")
    expected = crowdtally.evaluate_samples(crowdtally.CrowdCounter(), samples, "data").metrics
    assert crowdtally.evaluate_predictions(tmp_path / "p.jsonl", samples, "data").metrics == pytest.approx(expected)
    assert crowdtally.evaluate_predictions(tmp_path / "p.csv", samples, "data").metrics == pytest.approx(
        {key: value for key, value in expected.items() if not key.endswith("px")}, abs=1e-4
    )


def test_truth_file_needs_no_images(tmp_path, run_cli):
    truth_path = write_file(tmp_path / "truth.txt", "1 1 10 10 4 8 1\n2 2 10 10 4 8 1 50 50 4 8 1\n3 0\n")
    result = run_cli("evaluate", truth_path, "--predictions", write_file(tmp_path / "p.txt", POINT_LINES), "--json")
    assert {key: json.loads(result.stdout)[key] for key in POINT_SCORES} == pytest.approx(POINT_SCORES)


@pytest.mark.parametrize(
    ("part", "expected_matches", "total_point_count", "expected_f1"),
    [("A", (46001, 60819), 77778 + 78970, (0.572, 0.777)), ("B", (25235, 32608), 38858 + 39208, (0.640, 0.836))],
)
def test_published_predictions(data_directory, run_cli, part, expected_matches, total_point_count, expected_f1):
    def score_f1(data_path, *options):
        path = data_directory / f"fidtm-points/{part}_pred_fidt.txt"
        record = json.loads(run_cli("evaluate", data_path, "--predictions", path, "--json", *options).stdout)
        return record["f1_4px"], record["f1_8px"]

    expected = tuple(2 * match_count / total_point_count for match_count in expected_matches)
    assert score_f1(data_directory / f"fidtm-points/{part}_gt.txt") == pytest.approx(expected)
    dataset_path = data_directory / f"ShanghaiTech/part_{part}"
    assert score_f1(dataset_path, "--prediction-ids", "rank") == pytest.approx(expected_f1, abs=5e-4)
