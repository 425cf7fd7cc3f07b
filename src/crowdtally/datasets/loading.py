"""Recognises a dataset from its path: a directory, a label file or a zip archive."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from crowdtally.datasets.archives import extract_archive
from crowdtally.datasets.benchmarks import find_benchmarks
from crowdtally.datasets.collection import LabelCollection, find_yolo_settings
from crowdtally.datasets.dataset import Dataset
from crowdtally.datasets.file_index import ImageIndex, is_image_path, normalize_path, walk_files, walk_nearby_files
from crowdtally.datasets.readers.columns import ColumnsArgument, ColumnSelection, parse_columns
from crowdtally.datasets.readers.registry import LABEL_SUFFIXES
from crowdtally.datasets.readers.yolo import is_settings_file
from crowdtally.errors import DatasetError

IMAGE_SEARCH_DEPTH = 3  # directory levels below a label file or an archive
SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")


class SeveralDatasetsError(DatasetError):
    """A directory holds several datasets, which must not be pooled."""

    def __init__(self, path: Path, dataset_paths: Sequence[Path], has_other_images: bool) -> None:
        listing = ", ".join(map(str, dataset_paths)) + (", and other images" if has_other_images else "")
        super().__init__(f"{path}: holds several datasets; give the path of one: {listing}")
        self.dataset_paths, self.has_other_images = dataset_paths, has_other_images


def load_benchmark(path: Path, root: Path, files: Sequence[Path], images: ImageIndex) -> Dataset | None:
    loaders = find_benchmarks(files)
    if not loaders:
        return None
    absolute_root = root.absolute()
    roots = [
        root / directory.relative_to(absolute_root) if directory.is_relative_to(absolute_root) else root
        for directory in loaders
    ]
    has_other_images = root not in roots and any(
        is_image_path(file) and file.parent != root and not any(map(file.is_relative_to, roots)) for file in files
    )
    if roots[1:] or has_other_images:
        raise SeveralDatasetsError(path, [path / item.relative_to(root) for item in sorted(roots)], has_other_images)
    return next(iter(loaders.values()))(roots[0], images)


def load_directory(path: Path, root: Path, name: str, columns: ColumnSelection | None) -> Dataset:
    """Load the files under `root`, which is `path` or the directory that the archive `path` was extracted to."""
    files = list(walk_files(root))
    nearby_files = walk_files(path.parent, IMAGE_SEARCH_DEPTH) if path != root else walk_nearby_files(root)
    images = ImageIndex(files, nearby_files, (root, path.parent if path != root else root.resolve().parent))
    if dataset := load_benchmark(path, root, files, images):
        return replace(dataset, path=path)
    label_paths = [file for file in files if file.suffix.lower() in LABEL_SUFFIXES]
    if not label_paths and path == root:
        archives = [file for file in files if file.suffix.lower() == ".zip"]
        if len(archives) == 1:
            return replace(load_file(archives[0], columns), name=name)
        if archives:
            raise DatasetError(f"{path}: holds several archives; give the path of one: {', '.join(map(str, archives))}")
        if spreadsheet := next((file for file in files if file.suffix.lower() in SPREADSHEET_SUFFIXES), None):
            return load_file(spreadsheet, columns)
    dataset = LabelCollection(root, label_paths, images, find_yolo_settings(files), columns).build_dataset(path, name)
    return replace(dataset, image_paths=list(filter(is_image_path, files)))


def load_file(path: Path, columns: ColumnSelection | None) -> Dataset:
    root, suffix = path.parent, path.suffix.lower()
    if suffix == ".zip":
        return load_directory(path, extract_archive(path), path.name, columns)
    if is_settings_file(path) or path.name == "mall_gt.mat":
        return load_directory(root, root, root.resolve().name, columns)
    if suffix in SPREADSHEET_SUFFIXES:
        raise DatasetError(f'{path}: workbooks are not read; save the sheet as "CSV UTF-8"')
    if suffix not in LABEL_SUFFIXES:
        raise DatasetError(
            f"{path}: expected a directory, a .zip archive or a label file ({', '.join(LABEL_SUFFIXES)})"
        )
    images = ImageIndex(walk_files(root, IMAGE_SEARCH_DEPTH), walk_nearby_files(root), (root, root.resolve().parent))
    settings = find_yolo_settings(list(walk_files(root, max_depth=0)) if suffix == ".txt" else [])
    collection = LabelCollection(root, [path], images, settings, columns, has_backgrounds=False)
    return collection.build_dataset(path, path.name)


def load_dataset(
    path: str | Path, *, classes: Sequence[str] | None = None, columns: ColumnsArgument | None = None
) -> Dataset:
    """Recognise the dataset at `path`. `classes` selects label classes by name, where the labels have several.

    `columns` gives the roles of a table's columns, as `--columns` does: `"id,x,y"` or `{"x": "Column", "y": "Row"}`.
    """
    selection = parse_columns(columns) if columns else None
    path = Path(path)
    if not path.exists():
        raise DatasetError(f"{path}: no such file or directory")
    path = normalize_path(path)
    dataset = (
        load_directory(path, path, path.resolve().name, selection) if path.is_dir() else load_file(path, selection)
    )
    return replace(dataset, classes=(classes,) if isinstance(classes, str) else tuple(classes or ()))
