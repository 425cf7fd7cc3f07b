"""Pairs the ids of a predictions file with the images that are scored."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Literal, get_args

from crowdtally.datasets.file_index import ImageIndex, count_common_prefix, detect_split, is_image_path
from crowdtally.errors import DatasetError, UsageError

type IdRule = Literal["name", "number", "rank"]
type Matches = list[Path | None]  # the image of each id; None if it has none

MAX_LISTED_COUNT = 3


def match_name(image_id: str, images: ImageIndex) -> Path | None:
    """Return the image with the stem of `image_id`. Of several, the one whose directories agree best."""
    name = PurePosixPath(image_id.replace("\\", "/"))
    stated_split = detect_split(name.parts[-3:-1])

    def rank_candidate(path: Path) -> tuple[int, bool]:
        return count_common_prefix(path.absolute().parts[-2::-1], name.parts[-2::-1]), path.name == name.name

    def is_other_image(path: Path) -> bool:
        """Names restart in each split and each camera's directory."""
        if stated_split and detect_split(path.parts[-3:-1]) not in (stated_split, None):
            return True
        is_file = len(name.parts) > 1 and is_image_path(name) and Path(name).is_file() and path.is_file()
        return is_file and not path.samefile(name) and path.read_bytes() != Path(name).read_bytes()

    candidates = images.find_candidates(name.stem if is_image_path(name) else name.name, name.parent.name)
    if not candidates:
        return None
    best, *others = sorted(candidates, key=rank_candidate, reverse=True)
    if is_other_image(best):
        return None
    if others and rank_candidate(others[0]) == rank_candidate(best):
        raise DatasetError(f"{image_id!r} is ambiguous: both {best} and {others[0]} match; give each image's path")
    return best


def match_numbers(image_ids: Sequence[str], image_paths: Sequence[Path]) -> Matches:
    paths_by_number = defaultdict(list)
    for path in image_paths:
        if numbers := re.findall(r"\d+", path.stem):
            paths_by_number[int(numbers[-1])].append(path)
    candidates = (paths_by_number[int(image_id)] for image_id in image_ids)
    return [paths[0] if len(paths) == 1 else None for paths in candidates]


def match_ranks(image_ids: Sequence[str], image_paths: Sequence[Path]) -> Matches:
    paths_by_rank = dict(enumerate(sorted(image_paths, key=str), start=1))
    return [paths_by_rank.get(int(image_id)) for image_id in image_ids]


def describe_faults(image_ids: Sequence[str], matches: Matches, image_paths: Sequence[Path]) -> str:
    """Return why `matches` is not one-to-one, or an empty string."""
    use_counts = Counter(matches)
    faults = {
        "images without a prediction": [str(path) for path in image_paths if not use_counts[path]],
        "images with several predictions": [str(path) for path in image_paths if use_counts[path] > 1],
        "predictions for none of the scored images": [
            image_id for image_id, path in zip(image_ids, matches, strict=True) if path is None
        ],
    }
    return "; ".join(
        f"{fault}: {len(names):,}, such as {', '.join(names[:MAX_LISTED_COUNT])}"
        for fault, names in faults.items()
        if names
    )


def match_integer_ids(image_ids: Sequence[str], image_paths: Sequence[Path]) -> Matches:
    """Match by number, unless the ids may as well be ranks that give other images."""
    by_number, by_rank = match_numbers(image_ids, image_paths), match_ranks(image_ids, image_paths)
    if by_rank == by_number or describe_faults(image_ids, by_rank, image_paths):
        return by_number
    image_id, numbered_path, ranked_path = next(
        row for row in zip(image_ids, by_number, by_rank, strict=True) if row[1] != row[2]
    )
    raise UsageError(
        f"the ids are ambiguous: pass --prediction-ids rank if id {image_id} is {ranked_path}, by the string order of "
        "the file names, or --prediction-ids number if it is "
        f"{numbered_path or 'the number in a file name'}"
    )


def match_images(image_ids: Sequence[str], image_paths: Sequence[Path], rule: IdRule | None) -> list[Path]:
    """Return the image of each id. Raise unless each image has exactly one. Errors do not name the file."""
    are_integers = all(re.fullmatch(r"\d{1,18}", image_id) for image_id in image_ids)
    if rule not in (None, *get_args(IdRule.__value__)):
        raise UsageError(f"unknown id rule {rule!r}: expected name, number or rank")
    if rule == "name" or (rule is None and not are_integers):
        images = ImageIndex(image_paths, (), ())
        matches = [match_name(image_id, images) for image_id in image_ids]
    elif are_integers:
        match_ids = {None: match_integer_ids, "number": match_numbers, "rank": match_ranks}[rule]
        matches = match_ids(image_ids, image_paths)
    else:
        raise UsageError(f"--prediction-ids {rule} needs ids that are all integers")
    if faults := describe_faults(image_ids, matches, image_paths):
        raise DatasetError(faults)
    return [path for path in matches if path]
