import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from crowdtally.batch.csv_file import CsvFile, open_locked
from crowdtally.batch.jobs import Job, get_file_version
from crowdtally.models.registry import resolve_model_path
from tests.batch.helpers import QUICK, SCENE, parse_records, read_rows, write_photo, write_photos

CSV_PATH = Path("counts.csv")
COMMAND = ("in", "--csv", CSV_PATH, "--json")


def list_counted_paths(result):
    return [record["image_path"] for record in parse_records(result)]


def test_killed_run_resumes_with_the_rows_of_an_uninterrupted_run(run_count):
    write_photos(Path("in"), 60)
    command = [sys.executable, "-m", "crowdtally", "count", *map(str, QUICK + COMMAND)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, pipesize=4096) as process:  # a full pipe blocks the run
        process.stdout.readline()
        process.kill()
    kept_count = len(read_rows(CSV_PATH))
    assert 0 < kept_count < 60
    assert len(parse_records(run_count(*COMMAND))) == 60 - kept_count
    run_count("in", "--csv", "whole.csv")
    assert CSV_PATH.read_bytes() == Path("whole.csv").read_bytes()


def test_file_cut_at_any_byte_is_completed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda stream: None)
    paths = [Path("=é.jpg"), Path('a,"b"\r\n.jpg'), Path("=é.jpg")]
    for path in paths:
        path.touch()
    jobs = [Job(str(path), "", get_file_version(path)) for path in paths]

    def complete_file():
        with CsvFile([], "0123456789ab") as file:
            file.open_file(CSV_PATH, paths, overwrite=False, refresh=False)
            for job in filter(file.is_pending, jobs):
                file.write_record(job, {"image_path": job.image_path, "count": 1.5})
        return CSV_PATH.read_bytes()

    expected = complete_file()
    assert len(read_rows(CSV_PATH)) == 3
    for length in range(expected.index(b"\r"), len(expected) + 1):
        CSV_PATH.write_bytes(expected[:length])
        assert complete_file() == expected


def test_rerun_counts_only_new_images_however_the_input_is_spelled(run_count):
    write_photos(Path("in"), 2)
    run_count(*COMMAND)
    new_path = write_photo(Path("in/0.jpg")).absolute()
    assert list_counted_paths(run_count(new_path.parent, *COMMAND[1:])) == [str(new_path)]
    assert len(read_rows(CSV_PATH)) == 3


@pytest.mark.parametrize(
    "arguments",
    [
        (*COMMAND, "--scale", 1),
        (*COMMAND, "--model", "other.onnx"),
        (*COMMAND, "--scene", "zones.toml"),
        (*COMMAND, "--scene", "ignored.toml"),
        (*COMMAND, "--overlay-dir", "out"),
        ("other", *COMMAND[1:]),
    ],
)
def test_rows_of_another_run_are_neither_mixed_nor_destroyed(run_count, arguments):
    shutil.copytree(write_photo(Path("in/x.jpg")).parent, "other")
    Path("other.onnx").write_bytes(resolve_model_path("fast").read_bytes() + b"\x32\x01x")  # sets ModelProto.doc_string
    Path("zones.toml").write_text(SCENE)
    Path("ignored.toml").write_text("[[ignored_areas]]\npolygon = [[0, 0], [90, 0], [0, 90]]")
    run_count(*COMMAND)
    content = CSV_PATH.read_bytes()
    result = run_count(*arguments)
    assert (result.exit_status, CSV_PATH.read_bytes()) == (2, content)
    assert "--overwrite" in result.stderr
    assert run_count(*arguments, "--overwrite").exit_status == 0
    assert len(read_rows(CSV_PATH)) == 1
    assert CSV_PATH.read_bytes() != content


def test_unblurred_overlays_are_not_kept_as_blurred_ones(run_count):
    write_photo(Path("in/x.jpg"))
    run_count(*COMMAND, "--overlay-dir", "out")
    assert run_count(*COMMAND, "--overlay-dir", "out", "--blur-heads").exit_status == 2


@pytest.mark.parametrize("content", [b"name,age\nx,3\n", b"\xff\x00" * 100_000], ids=["table", "binary"])
def test_unrelated_file_is_kept(run_count, content):
    write_photo(Path("in/x.jpg"))
    CSV_PATH.write_bytes(content)
    assert (run_count(*COMMAND).exit_status, CSV_PATH.read_bytes()) == (2, content)


def test_row_that_the_user_appended_is_not_dropped(run_count):
    write_photo(Path("in/x.jpg"))
    run_count(*COMMAND)
    content = CSV_PATH.read_bytes() + b"total,12\r\n"
    CSV_PATH.write_bytes(content)
    assert (run_count(*COMMAND).exit_status, CSV_PATH.read_bytes()) == (2, content)


def test_byte_order_mark_and_empty_rows_are_accepted(run_count):
    write_photos(Path("in"), 2)
    run_count(*COMMAND)
    content = CSV_PATH.read_bytes()
    CSV_PATH.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\r\n", b"\n,,\n\n"))
    assert (run_count(*COMMAND).stdout, CSV_PATH.read_bytes()) == ("", content)


def test_changed_image_never_keeps_its_old_count(run_count):
    paths = write_photos(Path("in"), 2)
    run_count(*COMMAND)
    write_photo(paths[0], 30)
    result = run_count(*COMMAND)
    assert result.exit_status == 2
    assert "in/000.jpg has changed" in result.stderr
    (record,) = parse_records(run_count(*COMMAND, "--refresh"))
    rows = read_rows(CSV_PATH)
    assert [row["image_path"] for row in rows] == ["in/001.jpg", "in/000.jpg"]
    assert float(rows[1]["count"]) == pytest.approx(record["count"], abs=1e-4)


def test_failure_is_reported_until_the_file_is_repaired(run_count):
    write_photo(Path("in/x.jpg")).write_bytes(b"")
    run_count(*COMMAND)
    result = run_count(*COMMAND)
    assert (result.exit_status, result.stdout) == (1, "")
    assert "in/x.jpg: the file is empty" in result.stderr
    assert list_counted_paths(run_count(*COMMAND, "--refresh")) == ["in/x.jpg"]
    write_photo(Path("in/x.jpg"))
    assert run_count(*COMMAND).exit_status == 0
    assert [row["error"] for row in read_rows(CSV_PATH)] == [""]


def test_mistyped_input_does_not_block_the_corrected_command(run_count):
    write_photo(Path("in/x.jpg"))
    assert run_count("ni", *COMMAND[1:]).exit_status == 1
    assert run_count(*COMMAND).exit_status == 0
    assert [row["image_path"] for row in read_rows(CSV_PATH)] == ["in/x.jpg"]


def test_deleted_output_is_restored_and_deleted_image_keeps_its_row(run_count):
    paths = write_photos(Path("in"), 2)
    run_count(*COMMAND, "--density-dir", "out")
    content = CSV_PATH.read_bytes()
    paths[0].unlink()
    shutil.rmtree("out")
    run_count(*COMMAND, "--density-dir", "out")
    assert CSV_PATH.read_bytes() == content
    assert list(Path("out").iterdir()) == [Path("out/001.jpg.density.npy")]


def test_concurrent_run_is_refused(run_count):
    write_photo(Path("in/x.jpg"))
    with open_locked(CSV_PATH, "a"):
        result = run_count(*COMMAND, "--overwrite")
    assert result.exit_status == 2
    assert "another crowdtally process" in result.stderr
