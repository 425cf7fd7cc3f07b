import base64
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crowdtally.datasets.conversion import collect_annotations, write_labels
from crowdtally.datasets.formats import OutputFormat
from crowdtally.datasets.loading import load_dataset
from tests.datasets.helpers import POINTS, read_points, write_file, write_image, write_labelled_image

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("source", ["data", "data.zip"])
@pytest.mark.parametrize("output_format", OutputFormat)
def test_round_trip_keeps_points_splits_and_empty_images(tmp_path, run_cli, output_format, source):
    expected = {"train": {"=é &#+%41.jpg": POINTS, "a.jpg": []}, "test": {"a.jpg": [[1, 2], [1, 2], [-3, 120]]}}
    for split, images in expected.items():
        for name, points in images.items():
            write_labelled_image(tmp_path / "data" / split / name, points)
    shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data")
    output_path = tmp_path / "far/away/output"
    result = run_cli("dataset", "convert", tmp_path / source, "--format", output_format, "--output", output_path)
    assert result.exit_status == 0
    assert {split: read_points(output_path, split) for split in expected} == expected


@settings(max_examples=8)
@given(points=st.lists(st.tuples(st.floats(-50, 3000), st.floats(-50, 3000)), min_size=1, max_size=20))
def test_chain_of_conversions_keeps_points(tmp_path_factory, points):
    root = tmp_path_factory.mktemp("chain")
    path = root / "data"
    write_labelled_image(path / "a.jpg", points)
    for output_format in OutputFormat:
        path = write_labels(collect_annotations(load_dataset(path)), output_format, root / output_format).path
    np.testing.assert_allclose(load_dataset(path).read_split("all")[0].points, points, atol=1e-3)


@pytest.mark.parametrize("output_format", OutputFormat)
def test_classes_survive(tmp_path, run_cli, output_format):
    write_image(tmp_path / "data/a.jpg")
    write_file(tmp_path / "data/labels.csv", "image,x,y,class\na.jpg,1,2,<gull>\na.jpg,3,4,=seal\n")
    run_cli("dataset", "convert", tmp_path / "data", "--format", output_format, "--output", tmp_path / "output")
    assert read_points(tmp_path / "output", classes=["=seal"]) == {"a.jpg": [[3, 4]]}


def test_embedded_images_are_written_out(tmp_path, run_cli):
    for name in ("a", "b"):
        encoded_image = base64.b64encode(write_image(tmp_path / "source/x.jpg").read_bytes()).decode()
        shapes = [{"label": "head", "shape_type": "point", "points": [[1, 2]]}]
        write_file(
            tmp_path / f"data/{name}.json", {"shapes": shapes, "imagePath": f"{name}.jpg", "imageData": encoded_image}
        )
    run_cli("dataset", "convert", tmp_path / "data", "--format", "cvat", "--output", tmp_path / "output/task.zip")
    assert read_points(tmp_path / "output/task.zip") == {"a.jpg": [[1, 2]], "b.jpg": [[1, 2]]}


def test_existing_labels_are_not_overwritten(tmp_path, run_cli):
    write_image(tmp_path / "a.jpg")
    path = write_file(tmp_path / "labels.csv", "image;x;y\na.jpg;1;2\n")
    result = run_cli("dataset", "convert", path, "--format", "csv", "--output", path)
    assert (result.exit_status, path.read_text()) == (2, "image;x;y\na.jpg;1;2\n")


def test_missing_image_is_needed_only_for_its_size(tmp_path, run_cli):
    path = write_file(tmp_path / "data/labels.csv", "image,x,y\na.jpg,1.0,2.0\n")
    run_cli("dataset", "convert", path, "--format", "csv", "--output", tmp_path / "copy.csv")
    assert (tmp_path / "copy.csv").read_text() == path.read_text()
    result = run_cli("dataset", "convert", path, "--format", "coco", "--output", tmp_path / "coco.json")
    assert result.exit_status == 1
    assert "'a.jpg' was not found" in result.stderr
