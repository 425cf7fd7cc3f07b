"""The public benchmarks: their names, their terms, and the layouts that generic detection cannot read."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from crowdtally.datasets.annotation import Annotation, Fault
from crowdtally.datasets.dataset import Dataset, SplitLabels
from crowdtally.datasets.file_index import ImageIndex
from crowdtally.datasets.readers.arrays import convert_points, load_matlab
from crowdtally.datasets.readers.registry import read_label_file
from crowdtally.datasets.resolution import parse_safely, resolve_split
from crowdtally.errors import DatasetError

MALL_TRAIN_FRAME_COUNT = 800
TERMS = {
    "ShanghaiTech": "Zhang et al., CVPR 2016; offered for research",
    "UCF_CC_50": "Idrees et al., CVPR 2013; offered for research",
    "UCF-QNRF": "Idrees et al., ECCV 2018; offered for research",
    "NWPU-Crowd": "Wang et al., TPAMI 2020; offered for research",
    "JHU-Crowd++": "Sindagi et al., ICCV 2019 and TPAMI 2020; non-commercial use only, derivatives included",
    "Mall": "Chen et al., BMVC 2012; offered for research",
    "Beijing-BRT": "Ding et al., ICASSP 2018; no terms stated",
    "SCUT-HEAD": "Peng et al., ICPR 2018; offered for research",
    "VisDrone2020-CC": "Du et al., ECCV workshops 2020; offered for research",
}
# Each pattern matches the end of the absolute path of a benchmark's label files.
LABEL_PATH_PATTERNS = {
    "ShanghaiTech A": r"part_a[^/]*/(train|test)_data/ground[-_]truth/gt_img_\d+\.mat",
    "ShanghaiTech B": r"part_b[^/]*/(train|test)_data/ground[-_]truth/gt_img_\d+\.mat",
    "UCF_CC_50": r"/\d\d?_ann\.mat",
    "UCF-QNRF": r"/(train|test)/img_\d{4}_ann\.mat",
    "JHU-Crowd++": r"/(train|val|test)/gt/\d{4}\.txt",
    "Beijing-BRT": r"/(train|test)/ground_truth/\d-\d{14}\.mat",
    "SCUT-HEAD": r"/annotations/part[ab]_\d{5}\.xml",
}

type ItemReader = Callable[[], Iterator[Annotation | Fault]]


def identify_benchmarks(files: Sequence[Path]) -> dict[str, list[Path]]:
    """Return the label files of each benchmark among `files`."""
    patterns = {name: re.compile(f"{pattern}$") for name, pattern in LABEL_PATH_PATTERNS.items()}
    label_paths: dict[str, list[Path]] = {}
    for path in files:
        if path.suffix in (".mat", ".txt", ".xml"):
            text = path.absolute().as_posix().lower()
            if name := next((name for name, pattern in patterns.items() if pattern.search(text)), None):
                label_paths.setdefault(name, []).append(path)
    return label_paths


def get_terms(benchmark_name: str) -> str:
    return TERMS[benchmark_name.split()[0]]


def read_list(path: Path) -> list[str]:
    """Return the first word of each line."""
    return [line.split()[0] for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def read_resolved_split(read_items: ItemReader, images: ImageIndex) -> SplitLabels:
    return resolve_split(read_items(), images)


def build_benchmark(root: Path, name: str, readers: dict[str, ItemReader], images: ImageIndex) -> Dataset:
    split_readers = {split: partial(read_resolved_split, reader, images) for split, reader in readers.items()}
    return Dataset(root, name, name, split_readers, images.paths).rename(name, get_terms(name))


def read_mall_frames(path: Path, frame_slice: slice) -> Iterator[Annotation | Fault]:
    def parse_frames(path: Path) -> list[Annotation]:
        frames = load_matlab(path)["frame"]
        numbered_frames = list(enumerate([frames] if isinstance(frames, dict) else frames, start=1))
        return [
            Annotation(path, convert_points(frame["loc"]), f"seq_{number:06d}", is_video_frame=True)
            for number, frame in numbered_frames[frame_slice]
        ]

    result = parse_safely(path, parse_frames)
    yield from [result] if isinstance(result, Fault) else result


def load_mall(root: Path, images: ImageIndex) -> Dataset:
    slices = {"train": slice(MALL_TRAIN_FRAME_COUNT)}
    if any(path.stem > f"seq_{MALL_TRAIN_FRAME_COUNT:06d}" and path.stem.startswith("seq_") for path in images.paths):
        slices["test"] = slice(MALL_TRAIN_FRAME_COUNT, None)
    readers: dict[str, ItemReader] = {
        name: partial(read_mall_frames, root / "mall_gt.mat", frame_slice) for name, frame_slice in slices.items()
    }
    return build_benchmark(root, "Mall", readers, images)


def find_nwpu_labels(root: Path, image_id: str) -> Path | None:
    paths = (root / "jsons" / f"{image_id}.json", root / "mats" / f"{image_id}.mat")
    return next((path for path in paths if path.is_file()), None)


def read_nwpu_list(root: Path, split_name: str) -> Iterator[Annotation | Fault]:
    for image_id in read_list(root / f"{split_name}.txt"):
        path = find_nwpu_labels(root, image_id)
        result = parse_safely(path, read_label_file) if path else None
        if result is None:
            yield Fault(root / f"{split_name}.txt", f"image {image_id} has no labels in jsons/ or mats/")
        else:
            yield from [result] if isinstance(result, Fault) else result.annotations


def load_nwpu(root: Path, images: ImageIndex) -> Dataset:
    readers: dict[str, ItemReader] = {}
    unlabelled_splits = {}
    for name in ("train", "val", "test"):
        list_path = root / f"{name}.txt"
        image_ids = read_list(list_path) if list_path.is_file() else []
        if any(find_nwpu_labels(root, image_id) for image_id in image_ids):
            readers[name] = partial(read_nwpu_list, root, name)
        elif image_ids:  # a missing image keeps its expected path, so that a submission names it and stops
            unlabelled_splits[name] = [
                images.find_image(list_path, image_id) or root / "images" / f"{image_id}.jpg" for image_id in image_ids
            ]
    return replace(build_benchmark(root, "NWPU-Crowd", readers, images), unlabelled_splits=unlabelled_splits)


def read_visdrone_sequences(root: Path, images: ImageIndex) -> Iterator[Annotation | Fault]:
    frames_by_sequence: dict[str, list[Path]] = {}
    for image_path in images.paths:
        if image_path.stem.isdecimal():
            frames_by_sequence.setdefault(image_path.parent.name, []).append(image_path)

    def parse_sequence(path: Path) -> list[Annotation]:
        rows = np.loadtxt(path, delimiter=",", ndmin=2, encoding="utf-8-sig")
        if rows.shape[1] != 3:
            raise DatasetError(f"expected rows of frame,x,y, found {rows.shape[1]} columns")
        return [
            Annotation(path, rows[rows[:, 0] == int(frame.stem), 1:], image_path=frame, is_video_frame=True)
            for frame in frames_by_sequence[path.stem]
        ]

    for sequence_name in read_list(root / "trainlist.txt"):
        if sequence_name in frames_by_sequence:
            result = parse_safely(root / "annotations" / f"{sequence_name}.txt", parse_sequence)
            yield from [result] if isinstance(result, Fault) else result


def load_visdrone(root: Path, images: ImageIndex) -> Dataset:
    return build_benchmark(root, "VisDrone2020-CC", {"train": partial(read_visdrone_sequences, root, images)}, images)


def find_listed_benchmarks(files: Sequence[Path]) -> dict[Path, Callable[[Path, ImageIndex], Dataset]]:
    """Return the root and the loader of each benchmark whose splits or labels are not stored image by image."""
    loaders: dict[Path, Callable[[Path, ImageIndex], Dataset]] = {}
    for path in files:
        if path.name == "mall_gt.mat":
            loaders[path.parent] = load_mall
        elif path.name == "trainlist.txt" and path.with_name("sequences").is_dir():
            loaders[path.parent] = load_visdrone
        elif path.name in ("train.txt", "val.txt", "test.txt") and any(
            path.with_name(name).is_dir() for name in ("jsons", "mats")
        ):
            loaders[path.parent] = load_nwpu
    return loaders
