import zipfile

import numpy as np
import pytest

from crowdtally.datasets import archives
from crowdtally.datasets.loading import load_dataset
from crowdtally.datasets.splits import select_evaluation_samples, split_folds, split_for_training
from crowdtally.errors import DatasetError
from tests.datasets.helpers import POINTS, format_rows, read_points, write_file, write_image, write_labelled_image


def list_stems(samples):
    return [sample.image_path.stem for sample in samples]


@pytest.mark.parametrize(
    ("prefix", "image_count", "expected"),
    [("a", 1, []), ("a", 3, []), ("a", 5, ["a5"]), ("a", 21, ["a10", "a20"]), ("frame_", 21, ["frame_20", "frame_21"])],
)
def test_validation_split(tmp_path, prefix, image_count, expected):
    for number in range(1, image_count + 1):
        write_labelled_image(tmp_path / f"{prefix}{number}.jpg")
    dataset = load_dataset(tmp_path)
    train_samples, validation_samples = split_for_training(dataset)
    assert list_stems(validation_samples) == expected
    assert len({*list_stems(train_samples), *expected}) == len(train_samples) + len(expected) == image_count
    assert len(select_evaluation_samples(dataset)) == image_count
    if expected:
        assert list_stems(select_evaluation_samples(dataset, "validation")) == expected


def test_folds_are_contiguous():
    folds = split_folds(list(range(1, 51)))
    assert [test for _, test in folds] == [list(range(start, start + 10)) for start in (1, 11, 21, 31, 41)]
    assert all(sorted(train + test) == list(range(1, 51)) for train, test in folds)


@pytest.mark.parametrize("layout", ["directories", "lists", "tables"])
def test_training_ignores_corrupt_test_labels(tmp_path, layout):
    for split in ("train", "val", "test"):
        text = "x,y\n1,broken\n" if split == "test" else format_rows()
        image_path = write_image(tmp_path / (split if layout == "directories" else "images") / f"a_{len(split)}.jpg")
        if layout == "tables":
            write_file(
                tmp_path / f"{split}.csv", f"image,x,y\n{image_path.name},1,{'broken' if split == 'test' else 2}"
            )
        else:
            write_file(image_path.with_suffix(".txt"), text)
        if layout == "lists":
            write_file(tmp_path / f"{split}.txt", f"data/images/{image_path.name}\n")
    dataset = load_dataset(tmp_path)
    assert list(map(list_stems, split_for_training(dataset))) == [["a_5"], ["a_3"]]
    with pytest.raises(DatasetError, match="broken"):
        select_evaluation_samples(dataset)


def test_other_files_are_ignored(tmp_path):
    write_labelled_image(tmp_path / "a.jpg")
    write_file(tmp_path / "notes.txt", "Taken from the roof.")
    write_file(tmp_path / "counts.csv", "image_path,count\na.jpg,3\n")
    write_file(tmp_path / "settings.json", {"zoom": 2})
    write_file(tmp_path / "._a.txt", "\0")
    np.save(tmp_path / "a.npy", np.zeros((8, 8)))
    assert read_points(tmp_path) == {"a.jpg": POINTS}


def test_conflicting_labels_are_ambiguous(tmp_path):
    write_labelled_image(tmp_path / "a.jpg")
    write_file(tmp_path / "copy.csv", "image,x,y\na.jpg,1,2\n")
    with pytest.raises(DatasetError, match=r"copy\.csv.*ambiguous.*a\.txt"):
        read_points(tmp_path)


def test_repeated_image_names(tmp_path):
    for directory in ("north", "south"):
        write_image(tmp_path / "photos" / directory / "a.jpg")
    write_file(tmp_path / "labels.csv", "image,x,y\nD:/north/a.jpg,1,2\nD:/south/a.jpg,3,4\n")
    samples = load_dataset(tmp_path).read_split("all")
    assert [(item.image_path.parent.name, item.points[0, 0]) for item in samples] == [("north", 1), ("south", 3)]
    write_file(tmp_path / "labels.csv", "image,x,y\na.jpg,1,2\n")
    with pytest.raises(DatasetError, match="ambiguous: both"):
        read_points(tmp_path)


def test_missing_image_is_not_replaced_by_one_with_the_same_name(tmp_path):
    write_image(tmp_path / "north/a.jpg")
    write_file(tmp_path / "labels.csv", "image,x,y\nnorth/a.jpg,1,2\nsouth/a.jpg,3,4\n")
    assert read_points(tmp_path) == {"a.jpg": [[1, 2]]}


def test_wrong_root_says_what_was_searched(tmp_path):
    write_image(tmp_path / "a.jpg")
    with pytest.raises(DatasetError, match=r"looked for .*\.csv.* 1 images"):
        load_dataset(tmp_path)
    with pytest.raises(DatasetError, match="no such file"):
        load_dataset(tmp_path / "absent")


def write_archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_archive_without_images_uses_those_beside_it(tmp_path):
    write_image(tmp_path / "gate/a.jpg")
    assert read_points(write_archive(tmp_path / "export.zip", {"labels\\a.txt": format_rows()})) == {"a.jpg": POINTS}


def test_invalid_archives_are_refused(tmp_path, monkeypatch):
    with pytest.raises(DatasetError, match="outside the archive"):
        load_dataset(write_archive(tmp_path / "a.zip", {"../a.txt": "1 2"}))
    with pytest.raises(DatasetError, match="not a readable zip"):
        load_dataset(write_file(tmp_path / "b.zip", "truncated"))
    monkeypatch.setattr(archives, "RATIO_EXEMPT_BYTES", 1000)
    with pytest.raises(DatasetError, match="expands to 1,000,000 bytes"):
        load_dataset(write_archive(tmp_path / "c.zip", {"a.txt": " " * 1_000_000}))
