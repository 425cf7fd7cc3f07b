"""The files under a dataset's root, and the lookup of the image that a label names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath

from crowdtally.datasets.annotation import Annotation
from crowdtally.datasets.directories import SPLIT_PATTERN, is_other_directory, normalize_name
from crowdtally.errors import DatasetError
from crowdtally.images.discovery import has_image_suffix, is_overlay_name

MAX_FILE_COUNT = 2_000_000
IMAGE_DIRECTORY_PATTERN = re.compile(r"(?:.*[-_ ]|jpeg)?(?:image|img|photo|frame|picture)s?(?:[-_ ].*)?", re.IGNORECASE)
STEM_AFFIX_PATTERN = re.compile(r"^gt_|_ann$|[-_]points$")  # of the benchmarks' and QuPath's label files
UPLOAD_PREFIX_PATTERN = re.compile(r"[0-9a-f]{8}-")  # Label Studio's


def walk_files(directory: Path, max_depth: int | None = None) -> Iterator[Path]:
    """Yield the visible files under `directory`. Symbolic links are followed, each directory once."""
    visited_directories = set()
    file_count = 0
    for parent, directory_names, file_names in os.walk(directory, followlinks=True):
        parent_path = Path(parent)
        real_path = parent_path.resolve()
        if real_path in visited_directories:
            directory_names.clear()
            continue
        visited_directories.add(real_path)
        file_count += len(file_names)
        if file_count > MAX_FILE_COUNT:
            raise DatasetError(f"{directory}: more than {MAX_FILE_COUNT:,} files; name the dataset's own directory")
        is_deepest = len(parent_path.parts) - len(directory.parts) == max_depth
        directory_names[:] = sorted(
            name for name in directory_names if not (is_deepest or name.startswith((".", "__MACOSX")))
        )
        yield from (parent_path / name for name in sorted(file_names) if not name.startswith((".", "~$")))


def is_image_path(path: Path | PurePosixPath) -> bool:
    return has_image_suffix(path.name) and not is_overlay_name(path.name)


def normalize_path(path: Path) -> Path:
    """Remove `..` components: textually, unless a symbolic link makes that a different file."""
    short_path = Path(os.path.normpath(path))
    return short_path if short_path == path or short_path.resolve() == path.resolve() else path.resolve()


def normalize_upload_name(stem: str) -> str:
    """Return `stem` as Label Studio stores it, by the rule of Django's `get_valid_filename`."""
    return re.sub(r"[^-\w.]", "", unicodedata.normalize("NFD", stem).lstrip().replace(" ", "_")).casefold()


def detect_split(names: Iterable[str]) -> str | None:
    """Return `train`, `val` or `test` for the last of the directory `names` that is the name of a split."""
    matches = [match[1] for name in names if (match := SPLIT_PATTERN.fullmatch(name.strip().lower()))]
    return matches[-1] if matches else None


def walk_nearby_files(label_directory: Path) -> Iterator[Path]:
    """Yield the files beside `label_directory`, and those in the sibling directories that are named like images."""
    parent = label_directory.resolve().parent
    yield from walk_files(parent, max_depth=0)
    for name in next(os.walk(parent), (None, [], None))[1]:
        if IMAGE_DIRECTORY_PATTERN.fullmatch(name) or SPLIT_PATTERN.fullmatch(name.lower()):
            yield from walk_files(parent / name)


def count_common_prefix(*sequences: Sequence[str]) -> int:
    """Return how many leading items all of `sequences` share."""
    return sum(1 for _ in takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False)))


class ImageIndex:
    """Finds an image by name, whatever its suffix or letter case, unless it is in another camera's directory.

    `paths` is consumed on first use. `fallback_paths` is searched only if `paths` holds no image. `roots` are
    the directories that were searched, whose own names do not distinguish images.
    """

    def __init__(self, paths: Iterable[Path], fallback_paths: Iterable[Path], roots: Sequence[Path]) -> None:
        self._roots = roots
        self._sources = (paths, fallback_paths)

    @cached_property
    def paths(self) -> list[Path]:
        return next((found for source in self._sources if (found := list(filter(is_image_path, source)))), [])

    @cached_property
    def _paths_by_key(self) -> dict[str, list[Path]]:
        """Maps `stem` and `directory/stem`. The second keeps lookup fast where frame names repeat in every sequence."""
        paths_by_key = defaultdict(list)
        for path in self.paths:
            stem = normalize_name(path.stem)
            paths_by_key[stem].append(path)
            paths_by_key[f"{path.parent.name}/{stem}"].append(path)
        return paths_by_key

    @cached_property
    def _paths_by_upload_name(self) -> dict[str, list[Path]]:
        paths_by_name = defaultdict(list)
        for path in self.paths:
            paths_by_name[normalize_upload_name(path.stem)].append(path)
        return paths_by_name

    @cached_property
    def _image_directory_names(self) -> set[str]:
        directories = {path.parent for path in self.paths}
        return {normalize_name(name) for directory in directories for name in directory.absolute().parts}

    def find_candidates(self, stem: str, directory_name: str = "") -> list[Path]:
        """Return the images with `stem`, else those that a tool's renaming turns into `stem`."""
        stem = normalize_name(stem)
        bare_stem = STEM_AFFIX_PATTERN.sub("", stem)
        keys = [f"{directory_name}/{stem}", stem, bare_stem]
        if has_image_suffix(bare_stem):  # such as photo.jpg.txt
            keys.append(bare_stem.rpartition(".")[0])
        candidates = next((self._paths_by_key[key] for key in keys if key in self._paths_by_key), [])
        if not candidates and (prefix := UPLOAD_PREFIX_PATTERN.match(stem)):
            return self._paths_by_upload_name.get(normalize_upload_name(stem[prefix.end() :]), [])
        return candidates

    def get_directory_names(self, path: Path) -> Sequence[str]:
        """Return the directories from the innermost root to the file `path`."""
        parts = path.parts[:-1]
        root_lengths = [len(root.parts) for root in self._roots if parts[: len(root.parts)] == root.parts]
        return parts[max(root_lengths, default=0) :]

    def is_in_other_directory(self, image_path: Path, label_path: Path, stated_names: Sequence[str]) -> bool:
        label_names, image_names = map(self.get_directory_names, (label_path, image_path))
        prefix_length = count_common_prefix(label_names, image_names)

        def holds_other_images(name: str) -> bool:
            return name in self._image_directory_names and name not in map(normalize_name, image_path.absolute().parts)

        return is_other_directory(
            stated_names, label_names[prefix_length:], image_names[prefix_length:], holds_other_images
        )

    def locate_image(self, annotation: Annotation) -> Path | None:
        """Return the file at the path that `annotation` states, else the best match by name."""
        label_path, image_name = annotation.label_path, annotation.image_name
        if image_name:
            relative_path = Path(annotation.image_directory, image_name.replace("\\", "/"))
            path = label_path.parent / relative_path
            if is_image_path(path) and path.is_file():
                return normalize_path(path)
        return self.find_image(label_path, image_name, annotation.split_name)

    def find_image(self, label_path: Path, image_name: str | None, split_name: str | None = None) -> Path | None:
        """Return the image that `image_name` names, or, without one, the image with the stem of `label_path`."""
        name = PurePosixPath((image_name or label_path.as_posix()).replace("\\", "/"))
        stem = name.stem if image_name is None or is_image_path(name) else name.name
        candidates = self.find_candidates(stem, name.parent.name)
        stated_names = name.parts[:-1] if image_name else ()
        if split_name := split_name or detect_split(name.parts[-3:-1]):
            # Names restart in each split, so an image in the directory of another split is a different image.
            candidates = [
                path
                for path in candidates
                if detect_split(path.parts[count_common_prefix(path.parts, label_path.parts) : -1])
                in (split_name, None)
            ]
        candidates = [path for path in candidates if not self.is_in_other_directory(path, label_path, stated_names)]
        if len(candidates) < 2:
            return candidates[0] if candidates else None

        def rank_candidate(path: Path) -> tuple[int, ...]:
            return (
                count_common_prefix(path.parts[-2::-1], name.parts[-2::-1]),
                count_common_prefix(path.parts, label_path.parts[:-1]),
                path.name == name.name,
                path.parent == label_path.parent,
                path.stem == stem,
                IMAGE_DIRECTORY_PATTERN.fullmatch(path.parent.name) is not None,
            )

        best, second = sorted(candidates, key=rank_candidate, reverse=True)[:2]
        if rank_candidate(best) == rank_candidate(second):
            raise DatasetError(f"the image {stem!r} is ambiguous: both {best} and {second} match; rename one")
        return best
