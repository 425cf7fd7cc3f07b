"""`crowdtally verify`, as a reviewer with a spreadsheet uses it."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image

from crowdtally.example import draw_crowd
from crowdtally.survey.verification.check import read_check
from tests.batch.helpers import read_rows
from tests.inference.helpers import draw_markers, write_model

SIZE = (320, 240)
HEADS = np.unique(np.random.default_rng(0).integers(0, (160, 120), (500, 2)) * 2 + 1, axis=0)
TABLE = Path("check/patches.csv")
SCENE = """
zones = [
    { name = "left", polygon = [[0, 0], [100, 0], [100, 240], [0, 240]] },
    { name = "corner", polygon = [[200.5, 0], [320, 0], [320, 150.3]] },
]
ignored_areas = [{ polygon = [[20, 20], [60, 20], [60, 90], [20, 90]] }]
"""


@pytest.fixture
def run_sample(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model.onnx")
    Image.fromarray(draw_markers(SIZE, HEADS)).save("photo.png")
    options = ("--model", "model.onnx", "--output", "check")
    return lambda *arguments, paths=("photo.png",): run_cli("verify", "sample", *paths, *options, *arguments)


@pytest.fixture
def read_estimate(run_cli):
    def run_estimate(directory="check"):
        result = run_cli("verify", "estimate", directory, "--json")
        assert result.exit_status == 0, result.stderr
        return json.loads(result.stdout)

    return run_estimate


def fill_table(heads=HEADS):
    rows = read_rows(TABLE)
    for row in rows:
        box = np.array([int(row[column]) for column in ("left", "top", "right", "bottom")])
        row["count"] = str(((heads >= box[:2]) & (heads < box[2:])).all(axis=1).sum())
    write_rows([list(rows[0]), *(row.values() for row in rows)])
    return rows


def write_rows(rows, delimiter=",", encoding="utf-8"):
    with TABLE.open("w", newline="", encoding=encoding, errors="surrogateescape") as stream:
        csv.writer(stream, delimiter=delimiter).writerows(rows)


def test_sample_then_estimate_then_count_everything(run_sample, run_cli, read_estimate):
    assert run_sample().exit_status == 0
    rows = read_rows(TABLE)
    assert list(rows[0]) == ["patch", "image", "left", "top", "right", "bottom", "count"]
    assert [row["count"] for row in rows] == [""] * 20 and len(list(Path("check").glob("patch-*.jpg"))) == 20
    empty = run_cli("verify", "estimate", "check")
    assert empty.exit_status == 1 and "patches.csv: an estimate needs 3 counted patches, found 0" in empty.stderr

    fill_table()
    estimate, content = read_estimate(), TABLE.read_bytes()
    assert estimate["confidence_interval"][0] < len(HEADS) < estimate["confidence_interval"][1]
    assert (estimate["patch_count"], estimate["model_count"]) == (20, pytest.approx(len(HEADS)))
    assert run_sample("--patches", 5, "--overwrite").exit_status == 0 and TABLE.read_bytes() == content
    assert run_cli("verify", "sample", "--output", "check", "--patches", 999).exit_status == 0
    assert TABLE.read_bytes().startswith(content)
    extended = read_estimate()
    assert extended["count"] == estimate["count"] and "an empty count is not zero" in extended["warnings"][0]
    fill_table()
    assert run_cli("verify", "estimate", "check").stdout.startswith(f"{len(HEADS)} people (every patch is counted)")


def test_another_request_never_loses_counts(run_sample, read_estimate):
    run_sample("--patches", 4)
    fill_table()
    expected = read_estimate()
    refusal = run_sample("--seed", 1)
    assert refusal.exit_status == 2 and "--overwrite" in refusal.stderr and read_estimate() == expected
    assert run_sample("--seed", 1, "--patches", 3, "--overwrite").exit_status == 0
    assert read_estimate("check/replaced-1") == expected and len(list(Path("check").glob("*.jpg"))) == 3


def test_foreign_table_is_not_replaced(run_sample):
    TABLE.parent.mkdir()
    TABLE.write_text("patch,count\n1,5\n")
    assert run_sample().exit_status == 2 and list(TABLE.parent.iterdir()) == [TABLE]


def test_spreadsheet_edits_give_the_same_estimate_and_survive_more_patches(run_sample, read_estimate):
    run_sample("--patches", 6)
    rows = fill_table()
    expected = read_estimate()
    edited = [["été, 5", row["count"] + ",0", row["left"], f" {row['patch']}.0"] for row in reversed(rows)]
    for encoding in ("utf-8-sig", "cp1252"):
        write_rows([["March"], [], ["notes", "Count ", "left", "Patch"], *edited, ["sum", "99"]], ";", encoding)
        assert read_estimate() == expected
    content = TABLE.read_bytes().rstrip()
    TABLE.write_bytes(content)
    run_sample("--patches", 7)
    assert TABLE.read_bytes().startswith(content + b"\r\n;;") and read_estimate()["count"] == expected["count"]
    write_rows([["patch", "count"], [1, 12], [2, "?"], [4, 11], [5, 0]])
    estimate = read_estimate()
    assert (estimate["uncountable_patches"], estimate["skipped_patches"], estimate["patch_count"]) == ([2], [3], 3)


def test_unclear_rows_are_refused_with_their_line(run_sample, run_cli):
    run_sample("--patches", 3)
    causes = {f"1,,{cell}": "expected a whole number" for cell in ("-1", "1.5", "1.000", "10-12", "nan", "-", "1e9")}
    causes |= {"1,,1,234": "a second number", "9,,5": "expected 1 to 3", "1,9999,5": "another check"}
    for row, cause in (causes | {"2,,6": "another count"}).items():
        TABLE.write_text(f"patch,left,count\n2,,5\n{row}\n")
        result = run_cli("verify", "estimate", "check")
        assert result.exit_status == 1 and "patches.csv: line 3: " in result.stderr and cause in result.stderr


@pytest.mark.parametrize("zone_names", [["left", "corner"], ["left"]])
def test_zones_and_ignored_areas_apply(run_sample, read_estimate, zone_names):
    Path("scene.toml").write_text(SCENE)
    region = shapely.box(0, 0, 100, 240) - shapely.box(20, 20, 60, 90)
    if "corner" in zone_names:
        region |= shapely.Polygon([(200.5, 0), (320, 0), (320, 150.3)])
    zone_options = ["--zone", "left"] * (len(zone_names) == 1)
    assert run_sample("--scene", "scene.toml", "--patches", 999, "--heads-per-patch", 60, *zone_options).stderr == ""
    heads = HEADS[shapely.contains_xy(region, HEADS - 0.01)]
    fill_table(heads - 0.01)
    estimate = read_estimate()
    assert estimate["confidence_interval"] == [len(heads)] * 2 and all(name in estimate["scope"] for name in zone_names)
    assert estimate["model_count"] == pytest.approx(len(heads), rel=0.05)
    assert run_sample("--scene", "scene.toml", "--zone", "other").exit_status == 2


def test_changed_and_moved_images_are_detected(run_sample, run_cli, read_estimate):
    run_sample("--patches", 3)
    fill_table()
    Path("photo.png").rename("moved.png")
    assert "photo.png: the image is missing" in read_estimate()["warnings"][-1]
    assert run_sample("--patches", 3, paths=["moved.png"]).exit_status == 0
    assert not any("image" in warning for warning in read_estimate()["warnings"])
    Image.new("RGB", SIZE).save("moved.png")
    assert "has changed" in read_estimate()["warnings"][-1]
    for arguments in (("estimate", "check", "--report", "a.html"), ("sample", "--output", "check", "--patches", 4)):
        result = run_cli("verify", *arguments)
        assert result.exit_status == 1 and "has changed" in result.stderr
    assert not Path("a.html").exists()


def test_collection_names_failed_files_and_skips_its_own_pictures(run_sample, run_cli, read_estimate, tmp_path):
    shutil.copy("photo.png", os.fsdecode(b"caf\xe9.png"))
    Path("broken.jpg").write_text("text")
    arguments = ("--patches", 999, "--heads-per-patch", 100)
    result = run_sample(*arguments, paths=[tmp_path])
    assert result.exit_status == 1 and "broken.jpg" in result.stderr
    fill_table()
    assert "other images" not in run_sample(*arguments, paths=[tmp_path]).stderr
    assert read_estimate()["count"] == 2 * len(HEADS)
    assert run_cli("verify", "estimate", "check", "--report", "a.html").exit_status == 0
    page = Path("a.html").read_text()
    assert "leaves out 1 file(s) that failed: broken.jpg" in page and str(tmp_path) not in page


def test_merged_views_are_sampled_once(run_cli, read_estimate, tmp_path, monkeypatch):
    pytest.importorskip("cv2")
    monkeypatch.chdir(tmp_path)
    photo, heads = draw_crowd(300, 640, 360)
    offsets = {"a.png": 0, "b.png": 220}
    for name, left in offsets.items():
        photo.crop((left, 0, left + 420, 360)).save(name)
    options = ("--merge", "--scale", 1, "--heads-per-patch", 60, "--patches", 999, "--output", "check")
    assert run_cli("verify", "sample", *offsets, *options).exit_status == 0

    check, rows = read_check(Path("check")), read_rows(TABLE)
    shapes = [(row, check.get_patch_shape(int(row["patch"]))) for row in rows]
    counts = [shapely.contains_xy(shape, heads - (offsets[row["image"]], 0)).sum() for row, shape in shapes]
    write_rows([("patch", "count"), *enumerate(counts, 1)])
    assert read_estimate()["count"] == pytest.approx(300, abs=3)
