"""The files under a dataset's root, and the lookup of the image that a label names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from crowdtally.errors import DatasetError
from crowdtally.inference.decoding import IMAGE_SUFFIXES

MAX_FILE_COUNT = 2_000_000
SPLIT_PATTERN = re.compile(r"(?:obj_)?(train|val|test)(?:ing|id|idation)?(?:[-_ ]?(?:data|set|images|\d{4}))?")
# Label Studio's upload prefix, and the affixes of the benchmarks' label files.
STEM_AFFIX_PATTERN = re.compile(r"^(?:[0-9a-f]{8}-|gt_)|_ann$")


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
    return path.suffix.lower() in IMAGE_SUFFIXES


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def detect_split(names: Iterable[str]) -> str | None:
    """Return `train`, `val` or `test` for the last of the directory `names` that is the name of a split."""
    matches = [match[1] for name in names if (match := SPLIT_PATTERN.fullmatch(name.strip().lower()))]
    return matches[-1] if matches else None


def count_common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    return len(os.path.commonprefix([tuple(first), tuple(second)]))  # noqa: RUF071


class ImageIndex:
    """Finds an image by name, whatever its suffix, its letter case or the directory it was labelled in."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.paths = [path for path in paths if is_image_path(path)]
        self._paths_by_stem: dict[str, list[Path]] = defaultdict(list)
        self._paths_by_directory_and_stem: dict[tuple[str, str], list[Path]] = defaultdict(list)
        for path in self.paths:
            stem = normalize_name(path.stem)
            self._paths_by_stem[stem].append(path)
            self._paths_by_directory_and_stem[path.parent.name, stem].append(path)

    def find_candidates(self, stem: str) -> list[Path]:
        stem = normalize_name(stem)
        return self._paths_by_stem.get(stem) or self._paths_by_stem.get(STEM_AFFIX_PATTERN.sub("", stem), [])

    def find_image(self, label_path: Path, image_name: str | None) -> Path | None:
        """Return the image that `image_name` names, or, without one, the image with the stem of `label_path`."""
        name = PurePosixPath((image_name or label_path.as_posix()).replace("\\", "/"))
        stem = name.stem if image_name is None or is_image_path(name) else name.name
        # Frame names repeat in every sequence: the directory narrows the search, which keeps it linear.
        candidates = self._paths_by_directory_and_stem.get((name.parent.name, normalize_name(stem)))
        candidates = candidates or self.find_candidates(stem)
        split_name = detect_split(name.parts[-3:-1])
        if split_name:  # names restart in each split, so another split's image is a different image
            candidates = [path for path in candidates if detect_split(path.parts[-3:-1]) in (split_name, None)]
        if len(candidates) < 2:
            return candidates[0] if candidates else None

        def rank_candidate(path: Path) -> tuple[int, ...]:
            return (
                count_common_prefix(path.parts[-2::-1], name.parts[-2::-1]),
                path.name == name.name,
                count_common_prefix(path.parts, label_path.parts[:-1]),
                path.parent == label_path.parent,
                path.parent.name.lower() in ("images", "jpegimages"),
                path.stem == stem,
            )

        best, second = sorted(candidates, key=rank_candidate, reverse=True)[:2]
        if rank_candidate(best) == rank_candidate(second):
            raise DatasetError(f"the image {stem!r} is ambiguous: both {best} and {second} match; rename one")
        return best
