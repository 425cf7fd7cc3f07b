import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from crowdtally import count_image
from crowdtally.batch import outputs
from crowdtally.example import draw_crowd
from tests.batch.helpers import SCENE, parse_records, read_rows, write_photo, write_photos

OUTPUT_OPTIONS = ("--overlay-dir", "out", "--density-dir", "out", "--json")


def test_one_photo_prints_the_library_count(run_count):
    result = count_image(write_photo(Path("x.jpg")), scale=2)
    low, high = map(round, result.prediction_interval)
    assert run_count("x.jpg").stdout == f"{round(result.count)} people (90% interval: {low} to {high})\n"


def test_bad_files_are_named_and_the_others_are_counted(run_count):
    good_paths = [write_photo(Path("in", name)) for name in ("a/x.jpg", "b/x.jpg", "é 1.JPG")]
    Path("in/cut.jpg").write_bytes(good_paths[0].read_bytes()[:1500])
    Path("in/empty.png").touch()
    result = run_count("in", "missing.jpg", "--json", "--csv", "counts.csv")
    records, rows = parse_records(result), read_rows(Path("counts.csv"))
    expected = ["in/a/x.jpg", "in/b/x.jpg", "in/cut.jpg", "in/empty.png", "in/é 1.JPG", "missing.jpg"]
    assert result.exit_status == 1
    assert [record["image_path"] for record in records] == [row["image_path"] for row in rows] == expected
    assert re.findall(r"^error: (.*?):", result.stderr, re.MULTILINE) == ["in/cut.jpg", "in/empty.png", "missing.jpg"]
    for record, row in zip(records, rows, strict=True):
        if Path(row["image_path"]) in good_paths:
            assert float(row["count"]) == pytest.approx(record["count"], abs=1e-4)
            assert len(record["points"]) == round(record["count"]) > 0
        else:
            assert record.keys() == {"image_path", "error"}
            assert (row["count"], row["error"]) == ("", record["error"])


def test_directory_without_images_is_an_error(run_count):
    Path("in").mkdir()
    result = run_count("in")
    assert (result.exit_status, result.stdout) == (1, "")
    assert "in: no images" in result.stderr


def test_control_characters_and_undecodable_names_are_escaped(run_count):
    write_photo(Path(os.fsdecode(b"in/\x1b[2J\xff\n.jpg")))
    assert run_count("in", "--csv", "counts.csv").stdout.startswith("in/\\x1b[2J\\udcff\\n.jpg: ")
    assert run_count("in", "--csv", "counts.csv").stdout == ""
    assert len(read_rows(Path("counts.csv"))) == 1


def test_csv_on_stdout(run_count):
    write_photos(Path("in"), 2)
    rows = csv.DictReader(run_count("in", "--csv", "-").stdout.splitlines())
    assert [row["image_path"] for row in rows] == ["in/000.jpg", "in/001.jpg"]


def test_zones_have_columns_and_lines(run_count):
    write_photo(Path("x.jpg"))
    Path("scene.toml").write_text(SCENE)
    result = run_count("x.jpg", "--scene", "scene.toml", "--csv", "counts.csv", "--overlay-dir", "out")
    (row,) = read_rows(Path("counts.csv"))
    left_count = float(row["'=left.count"])
    assert left_count + float(row["right.count"]) == pytest.approx(float(row["count"]), abs=1e-3)
    assert float(row["'=left.people_per_m2"]) == pytest.approx(left_count / 10, abs=1e-3)
    assert row["right.people_per_m2"] == ""
    assert re.search(r"^  =left: .*, [\d.]+ per m2$", result.stdout, re.MULTILINE)


def test_image_that_the_scene_does_not_fit_fails_alone(run_count):
    write_photo(Path("in/b.jpg"))
    Image.open("in/b.jpg").resize((60, 200)).save("in/a.jpg")
    Path("scene.toml").write_text("image_size = [160, 128]\n" + SCENE)
    failure, success = parse_records(run_count("in", "--scene", "scene.toml", "--json"))
    assert failure["error"].startswith("in/a.jpg: ")
    assert list(success["zones"]) == ["=left", "right"]


def test_each_image_has_its_own_outputs(run_count):
    names = ["a/x.jpg", "a/x.png", "a/x.png.jpg", "b/x.jpg", f"b/{'y' * 250}.jpg"]
    paths = [write_photo(Path(name), 3 + 4 * index) for index, name in enumerate(names)]
    records = parse_records(run_count(*paths, *OUTPUT_OPTIONS))
    assert records[0]["overlay_path"] == "out/a/x.jpg.overlay.jpg"
    assert len([path for path in Path("out").rglob("*") if path.is_file()]) == 2 * len(names)
    for record in records:
        assert np.load(record["density_path"]).sum() == pytest.approx(record["count"], rel=1e-4)
        assert Image.open(record["overlay_path"]).size == (160, 128)


def test_later_run_replaces_only_the_outputs_of_the_same_image(run_count):
    paths = [write_photo(Path("a/x.jpg"), 3), write_photo(Path("b/x.jpg"), 20)]
    first, second, *repeated = (parse_records(run_count(path, *OUTPUT_OPTIONS))[0] for path in paths * 2)
    assert repeated == [first, second]
    assert len(list(Path("out").iterdir())) == 4
    assert np.load(first["density_path"]).sum() == pytest.approx(first["count"], rel=1e-4)


def test_file_that_is_named_like_an_output_is_kept(run_count):
    write_photo(Path("x.jpg"))
    content = write_photo(Path("out/x.jpg.overlay.jpg"), 3).read_bytes()
    (record,) = parse_records(run_count("x.jpg", *OUTPUT_OPTIONS))
    assert Path("out/x.jpg.overlay.jpg").read_bytes() == content != Path(record["overlay_path"]).read_bytes()


def test_overlay_that_is_an_input_is_kept(run_count):
    run_count(write_photo(Path("x.jpg")), "--overlay-dir", ".")
    content = Path("x.jpg.overlay.jpg").read_bytes()
    assert run_count("x.jpg", "x.jpg.overlay.jpg", "--overlay-dir", ".", "--blur-heads").exit_status == 0
    assert Path("x.jpg.overlay.jpg").read_bytes() == content


@pytest.mark.parametrize("overlay_directory", ["in", "in/overlays"])
def test_overlays_inside_the_input_directory_are_not_counted(run_count, overlay_directory):
    contents = {path: path.read_bytes() for path in write_photos(Path("in"), 2)}
    for _ in range(2):
        records = parse_records(run_count("in", "--overlay-dir", overlay_directory, "--json"))
        assert [Path(record["image_path"]) for record in records] == list(contents)
    assert {path: path.read_bytes() for path in contents} == contents


def test_overlay_is_upright_and_has_no_metadata(run_count):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "private"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = b"private"
    write_photo(Path("in/a.jpg"), exif=exif, comment="private", xmp=b"private")
    exif[ExifTags.Base.Orientation] = 6
    write_photo(Path("in/b.jpg"), exif=exif)
    run_count("in", "--overlay-dir", "out")
    for name, size in {"out/a.jpg.overlay.jpg": (160, 128), "out/b.jpg.overlay.jpg": (128, 160)}.items():
        assert Image.open(name).size == size
        assert not Image.open(name).getexif()
        assert b"private" not in Path(name).read_bytes()


def test_heads_in_an_ignored_area_are_blurred(run_count, monkeypatch):
    blurred_counts = []
    monkeypatch.setattr(
        "crowdtally.visualization.overlay.obscure_heads", lambda image, result: blurred_counts.append(result.count)
    )
    Path("scene.toml").write_text("[[ignored_areas]]\npolygon = [[0, 0], [120, 0], [120, 128], [0, 128]]")
    (record,) = parse_records(
        run_count(write_photo(Path("x.jpg")), "--scene", "scene.toml", "--blur-heads", *OUTPUT_OPTIONS)
    )
    assert blurred_counts == [pytest.approx(count_image("x.jpg", scale=2).count)]
    assert record["count"] < blurred_counts[0] - 1


def test_full_disk_ends_the_run_without_a_row(run_count, monkeypatch):
    def fail_to_save(stream, array):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(outputs.np, "save", fail_to_save)
    result = run_count(write_photo(Path("x.jpg")), "--density-dir", "out", "--csv", "counts.csv")
    assert result.exit_status == 1
    assert "No space left" in result.stderr
    assert read_rows(Path("counts.csv")) == list(Path("out").iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--csv", "in/x.jpg", "--overwrite"), "name of an image"),
        (("--csv", "link.csv", "--overwrite"), "name of an image"),
        (("photo", "--csv", "photo", "--overwrite"), "is an input"),
        (("--scene", "scene.toml", "--csv", "scene.toml", "--overwrite"), "is an input"),
        (("--csv", "in"), "directory"),
        (("--csv", "-", "--json"), "both write to stdout"),
        (("--overlay-dir", "in/x.jpg"), "this is a file"),
        (("--blur-heads",), "--overlay-dir"),
        (("--overwrite",), "--csv"),
        (("--model", "none.onnx", "--csv", "counts.csv"), "none.onnx"),
        (("--scene", "none.toml"), "none.toml"),
        (("--device", "tpu"), "tpu"),
    ],
)
def test_usage_error_changes_no_file(run_count, options, message):
    Path("link.csv").symlink_to(write_photo(Path("in/x.jpg")))
    write_photo(Path("photo"), format="JPEG")
    Path("scene.toml").write_text(SCENE)
    contents = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    result = run_count("in", *options)
    assert (result.exit_status, result.stdout) == (2, "")
    assert message in result.stderr
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == contents


def test_one_photo_imports_no_library_that_it_does_not_need(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "crowdtally", "count", write_photo(tmp_path / "x.jpg")]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    packages = set(re.findall(r"\| +(\w+)", import_log))
    assert "onnxruntime" in packages
    assert not packages & {"torch", "scipy", "shapely", "matplotlib", "rich", "ray", "sqlite3"}


@pytest.mark.parametrize("suffix", ["webp", "avif", "png", "tiff", "gif", "bmp", "jp2"])
def test_an_overlay_is_drawn_on_every_format(run_cli, tmp_path, suffix):
    draw_crowd(20, 256, 192)[0].save(tmp_path / f"x.{suffix}")
    result = run_cli("count", tmp_path / f"x.{suffix}", "--overlay-dir", tmp_path, "--blur-heads", "--scale", 1)
    assert result.exit_status == 0, result.stderr
    assert Image.open(tmp_path / f"x.{suffix}.overlay.jpg").size == (256, 192)
