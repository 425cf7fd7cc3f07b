"""Every command follows one rule on which files its outputs may replace."""

import shutil
from pathlib import Path

import pytest

from crowdtally.models.registry import resolve_model_path
from tests.batch.helpers import write_photo
from tests.video.helpers import write_series_video

MONITOR = "monitor clip.mp4 --scale 1"
# The command, its output, and whether a rerun may replace that output.
CASES = [
    ("count data --scale 1 --csv out/a.csv", "out/a.csv", True),
    (f"{MONITOR} --csv out/a.csv", "out/a.csv", True),
    *((f"{MONITOR} --plot out/a.{suffix}", f"out/a.{suffix}", True) for suffix in ("png", "svg", "pdf", "jpg")),
    *((f"{MONITOR} --output-video out/a.{suffix}", f"out/a.{suffix}", True) for suffix in ("mp4", "mkv", "mov")),
    ("evaluate data --scale 1 --csv out/a.csv", "out/a.csv", True),
    ("evaluate data --scale 1 --report-dir out", "out/data-worst.jpg", True),
    ("dataset validate data --report-dir out", "out/histogram.png", True),
    ("example out/a.png --heads 3 --width 64 --height 64", "out/a.png", True),
    ("dataset convert data --format cvat --output out/a.xml", "out/a.xml", False),
    ("annotate data --scale 1 --format csv --output out/a.csv", "out/a.csv", False),
    ("annotate data --scale 1 --format coco --output out", "out/annotations.json", False),
]


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photo(Path("data/a.jpg"))
    Path("data/a.txt").write_text("20 30\n50 60\n")
    Path("labels.csv").write_text("image,x,y\ndata/a.jpg,20,30\n")
    Path("scene.toml").write_text("version = 1\n")
    Path("site.toml").write_text('[[cameras]]\nname = "a"\nsource = "clip.mp4"\nscene = "scene.toml"\n')
    write_series_video(Path("clip.mp4"), [3, 4])
    Path("link.mp4").hardlink_to("clip.mp4")
    Path("out").mkdir()


@pytest.mark.parametrize(("command", "output_name", "is_repeatable"), CASES)
def test_only_an_earlier_output_is_replaced_without_overwrite(run_cli, command, output_name, is_repeatable):
    path = Path(output_name)
    path.write_text("the user's own file\n")
    result = run_cli(*command.split())
    assert result.exit_status == 2 and output_name in result.stderr and "--overwrite" in result.stderr
    assert path.read_text() == "the user's own file\n"
    assert run_cli(*command.split(), "--overwrite").exit_status == 0
    assert b"own file" not in path.read_bytes()
    assert run_cli(*command.split()).exit_status == (0 if is_repeatable else 2)


@pytest.mark.parametrize(
    "command",
    [
        "monitor clip.mp4 --csv clip.mp4",
        "monitor clip.mp4 --output-video link.mp4",
        "monitor clip.mp4 --model model.onnx --csv model.onnx",
        "monitor site.toml --csv clip.mp4",
        "monitor site.toml --csv scene.toml",
        "monitor site.toml --csv site.toml",
        "count data --csv data/a.jpg",
        "count data --model model.onnx --csv model.onnx",
        "count data --scene scene.toml --csv scene.toml",
        "evaluate data --csv data/a.txt",
        "evaluate labels.csv --csv labels.csv",
        "evaluate labels.csv --csv data/a.jpg",
        "dataset convert labels.csv --format csv --output labels.csv",
        "calibrate model.onnx --data data --output model.onnx",
        "finetune data --model model.onnx --output model.onnx",
    ],
)
def test_input_is_never_replaced(run_cli, command):
    shutil.copyfile(resolve_model_path("fast"), "model.onnx")
    path = Path(command.split()[-1])
    content = path.read_bytes()
    result = run_cli(*command.split(), "--overwrite")
    assert result.exit_status == 2 and path.name in result.stderr
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("command", "name"), [("train fast --data data", "summary.json"), ("ablate mdknet-short --tabulate", "table.md")]
)
def test_file_in_a_run_directory_is_kept(run_cli, command, name):
    Path("out", name).write_text("the user's own file\n")
    result = run_cli(*command.split(), "--output", "out")
    assert result.exit_status == 2 and name in result.stderr
    assert Path("out", name).read_text() == "the user's own file\n"


def test_output_of_another_command_is_not_replaced(run_cli):
    assert run_cli("count", "data", "--csv", "a.csv").exit_status == 0
    assert run_cli("monitor", "clip.mp4", "--csv", "a.csv").exit_status == 2
    assert run_cli("evaluate", "data", "--csv", "a.csv").exit_status == 2


def test_two_outputs_cannot_share_a_path(run_cli):
    assert "two outputs" in run_cli("monitor", "clip.mp4", "--csv", "a.png", "--plot", "./a.png").stderr


def test_blurred_video_is_not_replaced_by_an_unblurred_one(run_cli):
    command = *MONITOR.split(), "--output-video", "a.mp4"
    assert [run_cli(*command, *flags).exit_status for flags in ([], ["--blur-heads"], ["--overwrite"])] == [0, 0, 2]
