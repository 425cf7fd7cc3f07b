import pytest

from crowdtally.datasets.loading import load_dataset
from tests.datasets.helpers import write_file, write_image


def find_image(root, label_name, stated_name, image_names):
    for name in image_names:
        write_image(root / name)
    write_file(root / label_name, f"image,x,y\n{stated_name},1,2\n" if stated_name else "1,2\n")
    [annotation] = load_dataset(root).read_labels("all").annotations
    return annotation.image_path


@pytest.mark.parametrize(
    ("label_name", "stated_name", "image_names"),
    [
        ("labels.csv", "c2/a.jpg", ["c1/a.jpg"]),
        ("labels.csv", "D:\\survey\\c2\\a.jpg", ["images/c1/a.jpg"]),
        ("labels.csv", "c2/images/a.jpg", ["c1/images/a.jpg"]),
        ("labels.csv", "north/cam/a.jpg", ["south/cam/a.jpg"]),
        ("labels.csv", "c2_frames/a.jpg", ["c1_frames/a.jpg"]),
        ("labels.csv", "c3/a.jpg", ["c1/a.jpg", "c2/a.jpg"]),
        ("labels.csv", "c2/a.jpg", ["a.jpg", "c2/b.jpg"]),
        ("c2/labels.csv", "a.jpg", ["c1/a.jpg", "c2/b.jpg"]),
        ("c2/a.csv", None, ["c1/a.jpg", "c2/b.jpg"]),
        ("labels/c2/a.csv", None, ["images/c1/a.jpg"]),
        ("c2/labels/a.csv", None, ["c1/images/a.jpg"]),
    ],
)
def test_image_of_another_directory_is_not_matched(tmp_path, label_name, stated_name, image_names):
    assert find_image(tmp_path, label_name, stated_name, image_names) is None


@pytest.mark.parametrize(
    ("label_name", "stated_name", "image_name"),
    [
        ("labels.csv", "a.jpg", "c1/a.jpg"),
        ("labels.csv", "/home/user/survey/a.jpg", "a.jpg"),
        ("labels.csv", "/home/user/survey/a.jpg", "images/a.jpg"),
        ("labels.csv", "D:\\survey\\C1\\a.jpg", "photos/c1/a.png"),
        ("labels.csv", "../images/a.jpg", "gate/a.jpg"),
        ("labels.csv", "c1/a.jpg", "survey/c1/a.jpg"),
        ("dots/a.csv", None, "raw/a.jpg"),
        ("dots/c1/a.csv", None, "raw/c1/a.jpg"),
        ("labels/c1/a.csv", None, "images/c1/a.jpg"),
        ("c1/dots/a.csv", None, "c1/a.jpg"),
    ],
)
def test_moved_image_is_matched(tmp_path, label_name, stated_name, image_name):
    assert find_image(tmp_path, label_name, stated_name, [image_name]) == tmp_path / image_name
