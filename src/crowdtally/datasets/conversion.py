"""Writes annotations in a labelling tool's format."""

import os
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from crowdtally.datasets import writers
from crowdtally.datasets.annotation import Annotation
from crowdtally.datasets.archives import is_temporary
from crowdtally.datasets.dataset import Dataset
from crowdtally.datasets.directories import normalize_name
from crowdtally.datasets.file_index import detect_split
from crowdtally.datasets.formats import OutputFormat
from crowdtally.errors import DatasetError, UsageError
from crowdtally.files import OutputGuard, write_atomically
from crowdtally.images.decoding import read_image_size

FILE_NAMES = {
    OutputFormat.CSV: "labels.csv",
    OutputFormat.CVAT: "annotations.xml",
    OutputFormat.LABEL_STUDIO: "tasks.json",
    OutputFormat.COCO: "annotations.json",
}
FORMATTERS = {
    OutputFormat.CSV: writers.format_csv,
    OutputFormat.CVAT: writers.format_cvat,
    OutputFormat.LABEL_STUDIO: writers.format_label_studio,
    OutputFormat.COCO: writers.format_coco,
}


class WrittenLabels(NamedTuple):
    path: Path
    images: list[writers.LabelledImage]
    image_root: Path | None  # the directory that holds the images; None if no image was found


def resolve_output_path(output_path: Path, output_format: OutputFormat) -> Path:
    """Return the file to write or, for LabelMe, the directory. A path without a suffix is a directory."""
    is_directory = output_path.is_dir() or (not output_path.suffix and not output_path.exists())
    if output_format is OutputFormat.LABELME:
        if output_path.is_file() or (not is_directory and output_path.suffix.lower() in (".json", ".zip")):
            raise UsageError(f"{output_path}: LabelMe has one file per image, so --output must be a directory")
        return output_path
    if is_directory:
        return output_path / FILE_NAMES[output_format]
    suffix = Path(FILE_NAMES[output_format]).suffix
    if output_path.suffix.lower() not in (suffix, ".zip"):
        raise UsageError(f"{output_path}: for {output_format}, --output must be a directory or end in {suffix} or .zip")
    return output_path


def find_image_root(image_paths: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([make_absolute(path).parent for path in image_paths]))


def make_absolute(path: Path) -> Path:
    """Resolve the directory but not the file, because a symbolic link's own name is the image's name."""
    return path.parent.resolve() / path.name


def get_relative_path(path: Path, directory: Path) -> str:
    if path.anchor != directory.resolve().anchor:  # another drive
        return path.as_posix()
    return path.relative_to(directory.resolve(), walk_up=True).as_posix()


def get_labelme_path(output_directory: Path, image_name: str) -> Path:
    return output_directory / PurePosixPath(image_name).with_suffix(".json")


def name_image(annotation: Annotation, image_root: Path | None) -> str:
    if annotation.image_path and image_root:
        return make_absolute(annotation.image_path).relative_to(image_root).as_posix()
    if annotation.image_name is None:
        return "/".join(filter(None, (annotation.split_name, f"{annotation.label_path.stem}.jpg")))
    parts = PurePosixPath(annotation.image_name.replace("\\", "/")).parts
    return "/".join(part for part in parts if part.strip("/") not in ("", "..") and not part.endswith(":"))


def describe_image(annotation: Annotation, name: str, needs_size: bool) -> writers.LabelledImage:
    size = annotation.image_size
    if size is None and needs_size and annotation.image_path:
        size = read_image_size(annotation.image_path)
    if size is None and (needs_size or annotation.is_normalized):
        raise DatasetError(
            f"{annotation.label_path}: the image {annotation.display_name!r} was not found, and the conversion needs "
            "its size; put the images beside the labels, or pass --skip-missing"
        )
    class_names = [name or writers.DEFAULT_CLASS for name in annotation.class_names or [""] * len(annotation.points)]
    return writers.LabelledImage(
        name, size or (0, 0), annotation.points, class_names, annotation.split_name, annotation.is_model_labelled
    )


def check_unique_names(names: Sequence[str]) -> None:
    seen_names = set()
    for name in names:
        if normalize_name(name) in seen_names:
            raise DatasetError(f"two images would both be written as {name}; rename one")
        seen_names.add(normalize_name(name))


def name_images(annotations: Sequence[Annotation], image_root: Path | None) -> tuple[list[str], Path | None]:
    """Return each image's name, and the directory that the names are relative to."""
    image_paths = [annotation.image_path for annotation in annotations if annotation.image_path]
    image_root = image_root or (find_image_root(image_paths) if image_paths else None)
    names = [name_image(annotation, image_root) for annotation in annotations]
    if any(item.embedded_image for item in annotations):  # each was extracted into a directory of its own
        names = [
            "/".join(filter(None, (item.split_name, item.image_path.name))) if item.image_path else name
            for item, name in zip(annotations, names, strict=True)
        ]
    return names, image_root


def write_labels(
    annotations: Sequence[Annotation],
    output_format: OutputFormat,
    output_path: Path,
    *,
    copy_images: bool = False,
    image_root: Path | None = None,
    guard: OutputGuard | None = None,
) -> WrittenLabels:
    """Write `annotations`. Images that exist only in an archive or in a label file are always copied.

    Images are named relative to `image_root`, by default the deepest directory that holds them all.
    """
    path = resolve_output_path(output_path, output_format)
    is_labelme, is_archive = output_format is OutputFormat.LABELME, path.suffix.lower() == ".zip"
    names, image_root = name_images(annotations, image_root)
    needs_size = output_format is not OutputFormat.CSV
    images = [describe_image(item, name, needs_size) for item, name in zip(annotations, names, strict=True)]
    copies = {name: item.image_path for item, name in zip(annotations, names, strict=True) if item.image_path}
    if copies and (copy_images or any(map(is_temporary, copies.values()))):
        directory_name = "images" if path.name in FILE_NAMES.values() else f"{path.stem}_images"
        image_root = make_absolute(path if is_labelme else path.with_name(directory_name))
    else:
        copies = {}
    texts = {}
    if is_labelme:
        check_unique_names([str(get_labelme_path(path, name)) for name in names])
        for image in images:
            label_path = get_labelme_path(path, image.name)
            image_path = get_relative_path(image_root / image.name, label_path.parent) if image_root else image.name
            texts[label_path] = writers.format_labelme(image, image_path)
    else:
        check_unique_names(names)
        image_directory = get_relative_path(image_root, path.parent) if image_root and not is_archive else "."
        if output_format is OutputFormat.LABEL_STUDIO and image_root:
            # Label Studio serves local files only from a subdirectory of its document root.
            images = [replace(image, name=PurePosixPath(image_root.name, image.name).as_posix()) for image in images]
            image_directory = get_relative_path(image_root.parent, path.parent)
        texts[path] = FORMATTERS[output_format](images, image_directory)
    copy_paths = {image_root / name: source for name, source in copies.items()} if image_root else {}
    guard = guard or OutputGuard()
    for target_path in (*texts, *copy_paths):
        guard.check_path(target_path)  # with no signature: users correct the labels that an earlier run wrote
    for target_path, source_path in copy_paths.items():
        with write_atomically(target_path) as temporary_path:
            shutil.copyfile(source_path, temporary_path)
    for target_path, text in texts.items():
        with write_atomically(target_path) as temporary_path:
            if is_archive and not is_labelme:
                with zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive:
                    archive.writestr(FILE_NAMES[output_format], text)
            else:
                temporary_path.write_text(text, encoding="utf-8", newline="")
    return WrittenLabels(path, images, image_root)


def collect_annotations(dataset: Dataset, *, split: str | None = None, skip_missing: bool = False) -> list[Annotation]:
    """Return the annotations of every selected class, each with the name of its split."""
    split_names = dataset.split_names if split in (None, "all") else [detect_split([split]) or split]
    annotations = [
        replace(
            annotation,
            split_name=None if split_name == "all" else split_name,
            class_names=None if dataset.is_benchmark else annotation.class_names,
        )
        for split_name in split_names
        for annotation in dataset.read_annotations(split_name, allow_several_classes=True)
        if annotation.image_path or not skip_missing
    ]
    if not annotations:
        raise DatasetError(f"{dataset.path}: none of the labelled images was found")
    return annotations
