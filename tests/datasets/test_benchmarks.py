import numpy as np
import pytest
from scipy.io import savemat

from crowdtally.datasets.loading import load_dataset
from crowdtally.datasets.splits import split_for_training
from crowdtally.errors import DatasetError
from tests.datasets.helpers import POINTS, read_points, write_file, write_image


def write_matlab(path, **variables):
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, variables)


def build_cell(structs):
    return np.array([structs], dtype=object)


def test_shanghaitech_names_restart_in_each_split(tmp_path, run_cli):
    for part in ("part_A_final", "part_B"):
        for split, points in (("train", POINTS), ("test", POINTS[:1])):
            directory = tmp_path / part / f"{split}_data"
            write_image(directory / "images/IMG_1.jpg")
            image_info = build_cell([{"location": np.array(points), "number": len(points)}])
            write_matlab(directory / "ground-truth/GT_IMG_1.mat", image_info=image_info)
    dataset = load_dataset(tmp_path / "part_A_final")
    [sample] = dataset.read_split("test")
    assert (dataset.name, dataset.split_names) == ("ShanghaiTech A", ("train", "test"))
    assert "Zhang" in dataset.terms
    assert (sample.image_path.parts[-3], sample.points.tolist()) == ("test_data", POINTS[:1])
    with pytest.raises(DatasetError, match=r"several datasets.*part_A_final.*part_B"):
        load_dataset(tmp_path)
    with pytest.raises(DatasetError, match="never trains"):
        split_for_training(load_dataset(tmp_path / "part_B/test_data"))
    assert [line[:27] for line in run_cli("evaluate", tmp_path, "--json").stdout.splitlines()] == [
        '{"dataset": "ShanghaiTech A',
        '{"dataset": "ShanghaiTech B',
    ]


@pytest.mark.parametrize(
    ("image_name", "label_name", "key", "expected_name", "split"),
    [
        ("UCF_CC_50/1.jpg", "UCF_CC_50/1_ann.mat", "annPoints", "UCF_CC_50", "all"),
        ("UCF-QNRF/Test/img_0001.jpg", "UCF-QNRF/Test/img_0001_ann.mat", "annPoints", "UCF-QNRF", "test"),
        ("b/test/frame/1-20160620091221.jpg", "b/test/ground_truth/1-20160620091221.mat", "loc", "Beijing-BRT", "test"),
        ("mine/1.jpg", "mine/1_ann.mat", "annPoints", "mine", "all"),
    ],
)
def test_matlab_benchmarks(tmp_path, image_name, label_name, key, expected_name, split):
    image_path = write_image(tmp_path / image_name)
    write_matlab(tmp_path / label_name, **{key: np.array([[200, 90]], dtype=np.uint8)})
    root = tmp_path / image_name.split("/")[0]
    assert load_dataset(root).name == expected_name
    assert read_points(root, split) == {image_path.name: [[200, 90]]}


@pytest.mark.parametrize("rows", ["100 50 4 9 1 0\n", "0 0.5 0.5 0.02 0.09\n"])
def test_jhu_rows(tmp_path, rows):
    root = tmp_path / "jhu_crowd_v2.0"
    write_file(root / "train/image_labels.txt", "0001,1,stadium,0,0\n")
    for number, text in enumerate([rows, "", rows], start=1):
        write_file(root / f"train/gt/000{number}.txt", text)
    for name in ("0001.avif", "0002.jpg", "0009.jpg"):
        write_image(root / "train/images" / name)
    first, second = load_dataset(root).read_split("train")
    assert (first.points.tolist(), first.head_sizes.tolist(), len(second.points)) == ([[100, 50]], [6], 0)


def test_scut_head_counts_every_box(tmp_path):
    write_image(tmp_path / "JPEGImages/PartA_00000.jpg")
    box = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>14</xmax><ymax>29</ymax></bndbox>"
    objects = "".join(f"<object><name>{name}</name>{box}</object>" for name in ("head", "headd"))
    write_file(tmp_path / "Annotations/PartA_00000.xml", f"<annotation>{objects}</annotation>")
    [sample] = load_dataset(tmp_path).read_split("all")
    assert (sample.points.tolist(), sample.head_sizes.tolist()) == ([[12, 24.5]] * 2, [6, 6])


def test_mall_splits_are_contiguous(tmp_path):
    write_matlab(tmp_path / "mall_gt.mat", frame=build_cell([{"loc": np.array([[n, 1.0]])} for n in range(1, 803)]))
    for number in range(781, 803):
        write_image(tmp_path / f"frames/seq_{number:06d}.jpg")
    dataset = load_dataset(tmp_path)
    assert [sample.points[0, 0] for sample in split_for_training(dataset)[1]] == [799, 800]
    assert [sample.points[0, 0] for sample in dataset.read_split("test")] == [801, 802]


def test_visdrone_holds_out_whole_sequences(tmp_path):
    names = [f"{number:05d}" for number in range(1, 13)]
    write_file(tmp_path / "trainlist.txt", "\n".join(names[:-1]))
    for name in names:
        write_file(tmp_path / f"annotations/{name}.txt", "1,5,6\n2,7,8\n30,9,10\n")
        for frame in ("00001", "00030"):
            write_image(tmp_path / f"sequences/{name}/{frame}.jpg")
    train_samples, validation_samples = split_for_training(load_dataset(tmp_path))
    assert len(train_samples) == 20
    assert [(item.image_path.parent.name, item.points.tolist()) for item in validation_samples] == [
        ("00010", [[5, 6]]),
        ("00010", [[9, 10]]),
    ]


def test_nwpu_lists_and_submission(tmp_path, run_cli):
    root = tmp_path / "nwpu"
    for split, image_id in (("train", "0001"), ("val", "3098"), ("test", "3610")):
        write_file(root / f"{split}.txt", f"{image_id} 1 1\n")
        write_image(root / f"images_part1/{image_id}.jpg")
    write_file(root / "jsons/0001.json", {"human_num": 0, "points": [], "boxes": []})
    write_file(root / "jsons/3098.json", {"points": [[1, 2], [1, 2]], "boxes": [[0, 0, 4, 9]] * 2})
    assert load_dataset(root).split_names == ("train", "val")
    assert read_points(root, "train") == {"0001.jpg": []}
    assert read_points(root, "val") == {"3098.jpg": [[1, 2], [1, 2]]}
    assert run_cli("evaluate", root, "--submission-dir", tmp_path / "submission").exit_status == 0
    image_id, count = (tmp_path / "submission/counting.txt").read_text().split(" ")
    fields = (tmp_path / "submission/localization.txt").read_text().split()
    assert (image_id, fields[0], int(fields[1])) == ("3610", "3610", round(float(count)))


@pytest.mark.parametrize(
    ("name", "split", "image_count", "head_count"),
    [
        ("ShanghaiTech/part_A", "test", 182, 78862),
        ("ShanghaiTech/part_B", "test", 316, 39121),
        ("UCF_CC_50", "all", 50, 63974),
    ],
)
def test_real_benchmarks(data_directory, name, split, image_count, head_count):
    samples = load_dataset(data_directory / name).read_split(split)
    assert (len(samples), sum(len(sample.points) for sample in samples)) == (image_count, head_count)
