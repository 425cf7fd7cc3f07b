"""Builds a dataset from label files of any format, which may be mixed with other files."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath

import numpy as np

from crowdtally.datasets.annotation import Annotation, Fault, LabelFile, UnrecognizedFileError
from crowdtally.datasets.dataset import NO_LABELS_CAUSE, Dataset, SplitLabels
from crowdtally.datasets.directories import normalize_name
from crowdtally.datasets.file_index import ImageIndex, count_common_prefix, detect_split
from crowdtally.datasets.readers.columns import ColumnSelection
from crowdtally.datasets.readers.registry import LABEL_SUFFIXES, TOOL_FORMATS, read_label_file
from crowdtally.datasets.readers.yolo import YoloSettings, is_settings_file, read_yolo_settings
from crowdtally.datasets.resolution import interpret_boxes, merge_items, parse_safely, resolve_item
from crowdtally.errors import DatasetError

SPLIT_LIST_PATTERN = re.compile(r"(train|val|valid|validation|test|trainval)\.txt", re.IGNORECASE)
DOCUMENTATION_PATTERN = re.compile(r"(readme|licen[cs]e)\b.*", re.IGNORECASE)

type Item = Annotation | Fault


def find_yolo_settings(files: Sequence[Path]) -> YoloSettings:
    for path in sorted(filter(is_settings_file, files), key=lambda path: path.name != "data.yaml"):
        settings = parse_safely(path, read_yolo_settings)
        if isinstance(settings, Fault):
            raise DatasetError(str(settings))
        if settings:
            return settings
    return YoloSettings()


def read_split_list(path: Path, images: ImageIndex) -> list[Path]:
    """Return the images that a file such as `train.txt` lists, one to a line. A label file lists none."""
    names = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    return [image_path for name in names if (image_path := images.find_image(path, name))]


class LabelCollection:
    """The label files under `root`. A file that belongs to the test split is parsed only when that split is read."""

    def __init__(
        self,
        root: Path,
        files: Sequence[Path],
        images: ImageIndex,
        yolo_settings: YoloSettings,
        columns: ColumnSelection | None,
        *,
        has_backgrounds: bool = True,
    ) -> None:
        self.root, self.images = root, images
        self.has_backgrounds = has_backgrounds  # false for one file, whose neighbours' label files are not read
        self.yolo_settings, self.columns = yolo_settings, columns
        self.read_file = cache(partial(parse_safely, parse_file=self.parse_file))
        self.splits_by_image: dict[Path, str] = {}
        label_paths = []
        for path in files:
            if SPLIT_LIST_PATTERN.fullmatch(path.name) and self.register_split_list(path):
                continue
            if not is_settings_file(path) and not DOCUMENTATION_PATTERN.fullmatch(path.name):
                label_paths.append(path)
        self.is_single_file = len(label_paths) == 1
        self.splits_by_file = {path: self.detect_file_split(path) for path in label_paths}

    def parse_file(self, path: Path) -> LabelFile:
        label_file = read_label_file(path, self.yolo_settings, self.columns)
        if not label_file.format_name and not self.images.find_image(path, None):
            raise UnrecognizedFileError("the file is empty, and no image has its name")
        return label_file

    def register_split_list(self, path: Path) -> bool:
        """Record the images that `path` lists, and return whether it is such a list."""
        image_paths = parse_safely(path, partial(read_split_list, images=self.images))
        if isinstance(image_paths, Fault):
            return False
        if split_name := detect_split([path.stem]):
            self.splits_by_image |= dict.fromkeys(image_paths, split_name)
        return bool(image_paths) or path.stat().st_size == 0

    def detect_path_split(self, path: Path) -> str | None:
        directory_names = path.relative_to(self.root).parts[:-1] if path.is_relative_to(self.root) else ()
        return self.splits_by_image.get(path) or detect_split(directory_names)

    def find_own_image(self, label_path: Path) -> Path | None:
        image_path = parse_safely(label_path, partial(self.images.find_image, image_name=None))
        return None if isinstance(image_path, Fault) else image_path

    def detect_file_split(self, path: Path) -> str | None:
        """Return the split of a label file from its directory, its image, or a name such as `instances_val2017`."""
        if split_name := self.detect_path_split(path):
            return split_name
        if self.is_single_file:
            return None
        if image_path := self.find_own_image(path):
            return self.detect_path_split(image_path)
        return detect_split(re.split(r"[-_. ]", path.stem))

    def read_items(self, paths: Sequence[Path]) -> list[Item]:
        """Parse and resolve `paths`. An unrecognised file is an error only where it may be an image's only labels."""
        results = [self.read_file(path) for path in paths]
        items: list[Item] = [
            resolve_item(replace(item, split_name=item.split_name or self.splits_by_file[path]), self.images)
            for path, result in zip(paths, results, strict=True)
            if isinstance(result, LabelFile)
            for item in result.annotations
        ]
        labelled_images = {item.image_path for item in items if isinstance(item, Annotation)}
        sidecar_suffixes = {
            item.label_path.suffix for item in items if isinstance(item, Annotation) and item.image_path
        }
        for fault in results:
            if isinstance(fault, Fault):
                image_path = self.find_own_image(fault.path)
                is_needed = fault.path.suffix in sidecar_suffixes or not any(labelled_images)
                if fault.is_error or (image_path and image_path not in labelled_images and is_needed):
                    items.append(fault._replace(is_error=True))
                else:
                    items.append(fault._replace(cause=f"ignored: {fault.cause}"))
        return items

    def add_backgrounds(self, items: list[Item], split_name: str) -> list[Item]:
        """Add YOLO's background images: those without a label file, in a directory that holds labelled images."""
        labelled_images = {item.image_path for item in items if isinstance(item, Annotation) and item.image_path}
        directories = {path.parent for path in labelled_images}
        faulty_stems = {normalize_name(item.path.stem) for item in items if isinstance(item, Fault)}
        return items + [
            Annotation(path, np.empty((0, 2)), path.name, image_path=path)
            for path in self.images.paths
            if path.parent in directories
            and path not in labelled_images
            and normalize_name(path.stem) not in faulty_stems
            and self.splits_by_image.get(path, split_name) == split_name
        ]

    def group_by_split(self, items: Sequence[Item]) -> dict[str | None, list[Item]]:
        """Group by each item's own split, else by the directories that distinguish its image from the others."""
        directories = [
            PurePosixPath(str(item.image_path or item.image_name or "").replace("\\", "/")).parts[:-1]
            for item in items
            if isinstance(item, Annotation)
        ]
        prefix_length = count_common_prefix(*directories)
        directory_iterator = iter(directories)
        groups: dict[str | None, list[Item]] = {}
        for item in items:
            if isinstance(item, Fault):
                split_name = self.splits_by_file[item.path]
            else:
                directory_split = detect_split(next(directory_iterator)[prefix_length:])
                listed_split = self.splits_by_image.get(item.image_path or self.root)
                split_name = item.split_name or listed_split or directory_split
            groups.setdefault(split_name, []).append(item)
        return groups

    def build_dataset(self, path: Path, name: str) -> Dataset:
        deferred_paths = [file for file, split_name in self.splits_by_file.items() if split_name == "test"]
        paths = [file for file, split_name in self.splits_by_file.items() if split_name != "test"]
        if not any(isinstance(self.read_file(file), LabelFile) for file in paths):
            paths, deferred_paths = paths + deferred_paths, []
        items = self.read_items(paths)
        results = [result for result in map(self.read_file, paths) if isinstance(result, LabelFile)]
        format_counts = Counter(result.format_name for result in results if result.format_name)
        if not any(isinstance(item, Annotation) or item.is_error for item in items):
            raise DatasetError(self.describe_missing_labels(path, items, list(format_counts)))
        groups = self.group_by_split(items)
        unassigned = groups.pop(None, [])
        split_names = {*groups, *(["test"] if deferred_paths else [])}
        if not split_names or any(isinstance(item, Annotation) for item in unassigned):
            default_split = "train" if split_names else "all"
        else:  # only faults are unassigned, and they make no split of their own
            default_split = next(name for name in ("train", "val", "test") if name in split_names)
        groups[default_split] = unassigned + groups.get(default_split, [])

        def read_split(split_name: str) -> SplitLabels:
            split_items = groups.get(split_name, []) + self.read_items(deferred_paths if split_name == "test" else [])
            if "YOLO" in format_counts and self.has_backgrounds:
                split_items = self.add_backgrounds(split_items, split_name)
            return interpret_boxes(merge_items(split_items))

        return Dataset(
            path,
            name,
            " + ".join(name for name, _ in format_counts.most_common()) or "text",
            {name: partial(read_split, name) for name in {*split_names, default_split} if name},
            requires_points=any(name in TOOL_FORMATS for name in format_counts),
        )

    def describe_missing_labels(self, path: Path, faults: Sequence[Item], format_names: Sequence[str]) -> str:
        if "Label Studio" in format_names:
            return f"{path}: there are no labels: no task has a submitted annotation, and predictions are not labels"
        if format_names:
            return f"{path}: {NO_LABELS_CAUSE}"
        if self.is_single_file and faults:
            return str(faults[0]).replace("ignored:", "no labels:", 1)
        image_count = sum(file.is_relative_to(self.root) for file in self.images.paths)
        return (
            f"{path}: no labels: looked for {', '.join(LABEL_SUFFIXES)} files in this directory and below it, "
            f"and found only {image_count:,} images and {len(faults):,} files in other formats"
            + "".join(f"\n  {fault}" for fault in faults[:5])
        )
