"""Recognises a dataset from its path."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from crowdtally.datasets import benchmarks
from crowdtally.datasets.annotation import Fault
from crowdtally.datasets.dataset import Dataset, SplitLabels
from crowdtally.datasets.file_index import ImageIndex, detect_split, walk_files
from crowdtally.datasets.readers.registry import READERS, read_label_file
from crowdtally.datasets.resolution import parse_safely, resolve_split
from crowdtally.errors import DatasetError


def read_files(paths: list[Path], images: ImageIndex) -> SplitLabels:
    results = [parse_safely(path, read_label_file) for path in paths]
    return resolve_split((i for r in results if r for i in ([r] if isinstance(r, Fault) else r.annotations)), images)


def load_dataset(path: str | Path, *, classes: Sequence[str] | None = None) -> Dataset:
    root = Path(path)
    files = list(walk_files(root))
    images = ImageIndex(files)
    for benchmark_root, load_benchmark in benchmarks.find_listed_benchmarks(files).items():
        return load_benchmark(benchmark_root, images)
    known = benchmarks.identify_benchmarks(files)
    if len(known) > 1:
        raise DatasetError(f"{root}: holds several datasets ({', '.join(known)}); name the directory of one")
    label_paths = next(iter(known.values()), [file for file in files if file.suffix in READERS])
    if not label_paths:
        raise DatasetError(f"{root}: no label files")
    splits: dict[str, list[Path]] = {}
    for file in label_paths:
        splits.setdefault(detect_split(file.relative_to(root).parts[:-1]) or "all", []).append(file)
    readers = {name: partial(read_files, paths, images) for name, paths in splits.items()}
    dataset = Dataset(root, root.resolve().name, label_paths[0].suffix, readers, images.paths)
    return next((dataset.rename(name, benchmarks.get_terms(name)) for name in known), dataset)
