"""Decides whether an image with the right name is in the wrong directory, such as another camera's."""

import re
import unicodedata
from collections.abc import Callable, Sequence

SPLIT_PATTERN = re.compile(r"(?:obj_)?(train|val|test)(?:ing|id|idation)?(?:[-_ ]?(?:data|set|images|\d{4}))?")
# Directories that say what kind of file they hold, and not which camera or site it is from.
GENERIC_PATTERN = re.compile(
    r"(?:(?:jpeg)?image|img|photo|frame|picture|label|annotation|dataset|gt)s?|data|ground[-_ ]?truth|\.\.|/+|\w:"
    f"|{SPLIT_PATTERN.pattern}"
)


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def select_specific_names(directory_names: Sequence[str]) -> list[str]:
    return [name for name in map(normalize_name, directory_names) if not GENERIC_PATTERN.fullmatch(name)]


def have_same_ending(first_names: Sequence[str], second_names: Sequence[str]) -> bool:
    return all(first == second for first, second in zip(reversed(first_names), reversed(second_names), strict=False))


def is_other_directory(
    stated_names: Sequence[str],
    label_names: Sequence[str],
    image_names: Sequence[str],
    holds_other_images: Callable[[str], bool],
) -> bool:
    """Return whether a label cannot be that of an image, from three paths of directory names.

    `stated_names` are in the label's image name. `label_names` and `image_names` lead to the two files from their
    common parent. `holds_other_images` tests whether a directory of that name has images, and not this one.
    """
    stated_path, label_path, image_path = map(select_specific_names, (stated_names, label_names, image_names))
    if stated_path:
        return not have_same_ending(stated_path, image_path) or holds_other_images(stated_path[-1])
    if have_same_ending(label_path, image_path):
        return False
    # Labels may have a directory of any name. It is another camera's if it holds images, or in a parallel tree.
    is_parallel = len(label_names) == len(image_names) and sum(map(str.__ne__, label_names, image_names)) > 1
    return is_parallel or holds_other_images(label_path[-1])
