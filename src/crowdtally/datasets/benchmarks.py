"""The public benchmarks: their names, their terms, and the layouts that generic detection cannot read."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from crowdtally.datasets.annotation import Annotation, Fault
from crowdtally.datasets.dataset import Dataset, SplitLabels
from crowdtally.datasets.file_index import ImageIndex, detect_split
from crowdtally.datasets.readers.arrays import convert_points, load_matlab
from crowdtally.datasets.readers.registry import read_label_file
from crowdtally.datasets.resolution import merge_items, parse_safely, resolve_item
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


class Layout(NamedTuple):
    """How to recognise a benchmark that has one label file per image."""

    path_pattern: str  # the lower-case path of a label file, below the benchmark's root
    root_hint: str = ""  # users' own files may follow the pattern: the root must match this, or have min_count files
    min_count: float = math.inf


SHANGHAITECH_PATTERN = r"(?:train|test)_data/ground[-_]truth/gt_img_\d+\.mat"
LAYOUTS = {
    "ShanghaiTech A": Layout(SHANGHAITECH_PATTERN, r"part[-_ ]?a[^/]*$"),
    "ShanghaiTech B": Layout(SHANGHAITECH_PATTERN, r"part[-_ ]?b[^/]*$"),
    "UCF_CC_50": Layout(r"\d+_ann\.mat", r"ucf[^/]*$"),
    "UCF-QNRF": Layout(r"(?:train|test)/img_\d{4}_ann\.mat", r"qnrf[^/]*$", 300),
    "JHU-Crowd++": Layout(r"(?:train|val|test)/gt/\d{4}\.txt", r"jhu[^/]*$", 2000),
    "Beijing-BRT": Layout(r"(?:train|test)/ground_truth/\d-\d{14}\.mat"),
    "SCUT-HEAD": Layout(r"annotations/part[ab]_\d{5}\.xml"),
}

type ItemReader = Callable[[], Iterator[Annotation | Fault]]
type BenchmarkLoader = Callable[[Path, ImageIndex], Dataset]


def find_benchmarks(files: Sequence[Path]) -> dict[Path, BenchmarkLoader]:
    """Return the absolute root and the loader of each benchmark that has label files among `files`."""
    loaders = find_listed_benchmarks(files)
    label_paths = {path.absolute().as_posix(): path for path in files if path.suffix in (".mat", ".txt", ".xml")}
    for name, layout in LAYOUTS.items():
        pattern = re.compile(f"/{layout.path_pattern}$", re.IGNORECASE)
        paths_by_root: dict[str, list[Path]] = {}
        for text, path in label_paths.items():
            if match := pattern.search(text):
                paths_by_root.setdefault(text[: match.start()], []).append(path)
        for root, paths in paths_by_root.items():
            if len(paths) >= layout.min_count or re.search(layout.root_hint, root, re.IGNORECASE):
                loaders[Path(root)] = partial(load_label_files, name, Path(root), paths)
    return loaders


def get_terms(benchmark_name: str) -> str:
    return TERMS[benchmark_name.split()[0]]


def read_list(path: Path) -> list[str]:
    """Return the first word of each line."""
    return [line.split()[0] for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def read_resolved_split(read_items: ItemReader, images: ImageIndex) -> SplitLabels:
    return merge_items(resolve_item(item, images) for item in read_items())


def build_benchmark(root: Path, name: str, readers: dict[str, ItemReader], images: ImageIndex) -> Dataset:
    split_readers = {split: partial(read_resolved_split, reader, images) for split, reader in readers.items()}
    return Dataset(root, name, name.split()[0], split_readers, images.paths, terms=get_terms(name), is_benchmark=True)


def read_label_files(paths: Sequence[Path]) -> Iterator[Annotation | Fault]:
    for path in paths:
        result = parse_safely(path, read_label_file)
        if isinstance(result, Fault):
            yield result._replace(is_error=True)
        else:  # published labels are used as they are, whatever size their file declares
            yield from (replace(annotation, image_size=None) for annotation in result.annotations)


def load_label_files(name: str, benchmark_root: Path, paths: Sequence[Path], root: Path, images: ImageIndex) -> Dataset:
    """Load a benchmark of LAYOUTS. `root`, the path that the user gave, may be one split of `benchmark_root`."""
    paths_by_split: dict[str, list[Path]] = {}
    for path in paths:
        directory_names = path.absolute().parts[len(benchmark_root.parts) : -1]
        paths_by_split.setdefault(detect_split(directory_names) or "all", []).append(path)
    readers: dict[str, ItemReader] = {
        split: partial(read_label_files, items) for split, items in paths_by_split.items()
    }
    return build_benchmark(root, name, readers, images)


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
        if path := find_nwpu_labels(root, image_id):
            yield from read_label_files([path])
        else:
            yield Fault(root / f"{split_name}.txt", f"image {image_id} has no labels in jsons/ or mats/")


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
        lines = path.read_text(encoding="utf-8-sig").split()
        rows = np.loadtxt(lines, delimiter=",", ndmin=2) if lines else np.empty((0, 3))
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


def find_listed_benchmarks(files: Sequence[Path]) -> dict[Path, BenchmarkLoader]:
    """Return the root and the loader of each benchmark whose splits or labels are not stored image by image."""
    loaders: dict[Path, BenchmarkLoader] = {}
    for path in files:
        if path.name == "mall_gt.mat":
            loaders[path.parent.absolute()] = load_mall
        elif path.name == "trainlist.txt" and path.with_name("sequences").is_dir():
            loaders[path.parent.absolute()] = load_visdrone
        elif path.name in ("train.txt", "val.txt", "test.txt") and any(
            path.with_name(name).is_dir() for name in ("jsons", "mats")
        ):
            loaders[path.parent.absolute()] = load_nwpu
    return loaders
