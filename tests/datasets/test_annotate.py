import json
import re

import numpy as np
import pytest

from crowdtally.datasets.formats import OutputFormat
from crowdtally.datasets.loading import load_dataset
from crowdtally.example import draw_crowd
from crowdtally.finetuning.suggestions import FrameSummary, suggest_frames
from crowdtally.inference.counter import count_image
from tests.datasets.helpers import read_points, write_file


@pytest.fixture(scope="module")
def photo_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("annotate") / "photos"
    directory.mkdir()
    for seed, name in enumerate(("a.jpg", "b.jpg")):
        draw_crowd(head_count=40, width=448, height=448, seed=seed)[0].save(directory / name)
    return directory


def delete_first_point(output_directory, output_format):
    """Edit the labels of a.jpg as the tool would: what the tool does not know about stays as it was."""
    path = min(output_directory.iterdir())
    text = path.read_text()
    if output_format in ("csv", "cvat"):
        path.write_text(re.sub(r"(?s)<points .*?</points>|[^\n]*a\.jpg,[^\n]*\n", "", text, count=1))
        return
    document = json.loads(text)
    if output_format == "label-studio":
        document[0]["annotations"] = [{"result": document[0]["predictions"][0]["result"][1:]}]
        document[1]["annotations"] = []
    else:
        del document["shapes" if output_format == "labelme" else "annotations"][0]
    path.write_text(json.dumps(document))


@pytest.mark.parametrize("output_format", OutputFormat)
def test_only_corrected_images_become_labels(photo_directory, tmp_path, run_cli, output_format):
    result = run_cli("annotate", photo_directory, "--format", output_format, "--output", tmp_path)
    assert result.exit_status == 0
    assert "model-labelled" in min(tmp_path.iterdir()).read_text()
    assert [item.is_model_labelled for item in load_dataset(tmp_path).read_annotations("all")] == [True, True]
    delete_first_point(tmp_path, output_format)
    [(name, points)] = read_points(tmp_path).items()
    assert name == "a.jpg"
    np.testing.assert_allclose(points, count_image(photo_directory / name).points[1:], atol=0.051)


@pytest.mark.parametrize(("output_format", "name", "exit_status"), [("labelme", "a.json", 0), ("csv", "labels.csv", 2)])
def test_existing_labels_are_kept(photo_directory, tmp_path, run_cli, output_format, name, exit_status):
    path = write_file(tmp_path / name, "the user's labels")
    result = run_cli("annotate", photo_directory, "--format", output_format, "--output", tmp_path)
    assert (result.exit_status, path.read_text()) == (exit_status, "the user's labels")
    assert (tmp_path / "b.json").exists() == (output_format == "labelme")


def test_only_suggested_with_an_unreadable_image(photo_directory, tmp_path, run_cli):
    arguments = ["--format", "csv", "--output", tmp_path / "labels.csv", "--suggest", 1, "--only-suggested"]
    result = run_cli("annotate", photo_directory, write_file(tmp_path / "broken.jpg", ""), *arguments)
    [name] = read_points(tmp_path / "labels.csv")
    assert result.exit_status == 1
    assert "broken.jpg" in result.stderr
    assert result.stdout.endswith(f"{name}\n")


def test_suggestions_are_uncertain_and_diverse():
    def build_frame(uncertainty, appearance, is_blank=False):
        return FrameSummary(uncertainty, np.float32([appearance]), np.float32([0]), is_blank)

    frames = [
        build_frame(0.8, 1),
        build_frame(0.9, 0),
        build_frame(0.1, 100),
        build_frame(0.9, 0),
        build_frame(1, 50, True),
    ]
    assert suggest_frames(frames, 10) == [1, 2, 0]
