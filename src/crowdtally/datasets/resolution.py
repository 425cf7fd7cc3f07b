"""Joins annotations to their images and collects the faults of a split."""

import base64
import csv
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import ParseError

import numpy as np

from crowdtally.datasets.annotation import Annotation, Fault, UnrecognizedFileError, parse_image_size
from crowdtally.datasets.archives import create_temporary_directory
from crowdtally.datasets.bodies import discard_optional_boxes, relocate_body_boxes
from crowdtally.datasets.dataset import SplitLabels
from crowdtally.datasets.file_index import ImageIndex, count_common_prefix
from crowdtally.errors import CrowdtallyError, DatasetError, ImageError
from crowdtally.images.decoding import AXIS_SWAPPING_ORIENTATIONS, ImageReader

MAX_LABEL_FILE_BYTES = 2**30
MAX_COORDINATE = 1e9
ASPECT_RATIO_TOLERANCE = 0.02
POINT_TOLERANCE = 0.01  # pixels: two formats of the same labels differ by less
# What a parser raises on a file whose syntax or structure is not that of its format.
STRUCTURE_ERRORS = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
    *(RecursionError, ParseError, csv.Error),
)


def parse_safely[T](path: Path, parse_file: Callable[[Path], T]) -> T | Fault:
    """Return `parse_file(path)`, or the fault that prevented it: a warning for a file in no label format."""
    try:
        if not path.is_file():
            return Fault(path, "the file is missing, or is not a regular file")
        if path.stat().st_size > MAX_LABEL_FILE_BYTES:
            return Fault(path, f"the file exceeds the limit of {MAX_LABEL_FILE_BYTES:,} bytes for a label file")
        return parse_file(path)
    except DatasetError as error:
        return Fault(path, str(error), is_error=not isinstance(error, UnrecognizedFileError))
    except OSError as error:
        return Fault(path, error.strerror or str(error))
    except KeyError as error:
        return Fault(path, f"the required field {error} is missing")
    except STRUCTURE_ERRORS as error:
        return Fault(path, f"invalid {path.suffix[1:].upper()} labels: {error}")


def extract_embedded_image(annotation: Annotation, encoded_image: str) -> Path:
    suffix = PureWindowsPath(annotation.image_name or "").suffix or ".png"
    image_path = create_temporary_directory() / f"{annotation.label_path.stem}{suffix}"
    image_path.write_bytes(base64.b64decode(encoded_image))
    return image_path


def scale_annotation(annotation: Annotation, factors: Sequence[float]) -> Annotation:
    box_sizes = None if annotation.box_sizes is None else annotation.box_sizes * factors
    return replace(annotation, points=annotation.points * factors, box_sizes=box_sizes, is_normalized=False)


def rotate_upright(annotation: Annotation, size: tuple[int, int], orientation: int) -> Annotation:
    """Convert labels of the stored pixels to the upright frame of `size`."""
    axes = [1, 0] if orientation in AXIS_SWAPPING_ORIENTATIONS else [0, 1]
    points = annotation.points[:, axes]
    points = np.where([orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)], np.subtract(size, points), points)
    box_sizes = None if annotation.box_sizes is None else annotation.box_sizes[:, axes]
    return replace(annotation, points=points, box_sizes=box_sizes)


def separate_image_size(annotation: Annotation, size: tuple[int, int]) -> Annotation:
    """Return points instead of boxes if every box is as large as the image: the table's sizes are then the image's."""
    box_sizes = annotation.box_sizes
    if box_sizes is None or np.ptp(box_sizes, axis=0).any() or box_sizes[0].max() < max(size):
        return annotation
    declared_size = parse_image_size(*box_sizes[0])
    return replace(annotation, points=annotation.points - box_sizes / 2, box_sizes=None, image_size=declared_size)


def fit_to_image(annotation: Annotation, image_path: Path) -> Annotation:
    """Return `annotation` in pixels of the upright image, which may differ from the size that its file declares."""
    try:
        with ImageReader(image_path) as reader:
            size, orientation = reader.size, reader.orientation
    except ImageError:
        if annotation.is_normalized:
            raise
        return annotation  # the caller reports the ImageError when it decodes the image
    if annotation.ignores_orientation:
        annotation = rotate_upright(annotation, size, orientation)
    if annotation.may_repeat_image_size:
        annotation = separate_image_size(annotation, size)
    declared_size = annotation.image_size or size
    if annotation.is_normalized:
        annotation = scale_annotation(annotation, declared_size)
    if declared_size == size:
        return replace(annotation, image_size=size)
    factors = size[0] / declared_size[0], size[1] / declared_size[1]
    difference = (
        f"{image_path.name} is {size[0]} x {size[1]}, but was labelled at {declared_size[0]} x {declared_size[1]}"
    )
    if declared_size == size[::-1] and orientation in AXIS_SWAPPING_ORIENTATIONS:
        annotation, warning = rotate_upright(annotation, size, orientation), "the labels follow its EXIF rotation"
    elif abs(factors[0] / factors[1] - 1) <= ASPECT_RATIO_TOLERANCE:
        annotation, warning = scale_annotation(annotation, factors), "the labels are scaled to it"
    else:
        raise DatasetError(f"{difference}: it is another image, or was cropped or rotated since")
    return replace(annotation, image_size=size, warnings=(*annotation.warnings, f"{difference}; {warning}"))


def check_pixel_unit(image_path: Path) -> None:
    """Refuse ImageJ's measurements of a TIFF file with a unit. The scale may have been removed before measuring."""
    from tifffile import TiffFile, TiffFileError

    with suppress(TiffFileError), TiffFile(image_path) as file:
        unit = (file.imagej_metadata or {}).get("unit", "pixel")
        if not str(unit).startswith("pixel") and file.pages.first.resolution != (1, 1):
            raise DatasetError(
                f"{image_path.name} is calibrated in {unit}, so ImageJ's X and Y may not be pixels; "
                "remove the scale (Analyze > Set Scale), measure again, and pass --columns x=X,y=Y"
            )


def resolve_annotation(annotation: Annotation, images: ImageIndex) -> Annotation:
    """Find the image of `annotation` and convert its coordinates to pixels."""
    if not (np.abs(annotation.points) < MAX_COORDINATE).all():
        subject = f" of {annotation.image_name}" if annotation.image_name else ""
        raise DatasetError(f"a point{subject} has a coordinate that is NaN, infinite or over {MAX_COORDINATE:,.0f}")
    image_path = annotation.image_path or images.locate_image(annotation)
    if image_path is None and annotation.embedded_image:
        image_path = extract_embedded_image(annotation, annotation.embedded_image)
    else:
        annotation = replace(annotation, embedded_image=None)
    annotation = replace(annotation, image_path=image_path)
    if image_path and annotation.may_be_calibrated:
        check_pixel_unit(image_path)
    needs_size = annotation.is_normalized or annotation.image_size or annotation.may_repeat_image_size
    if image_path and (needs_size or annotation.ignores_orientation):
        return fit_to_image(annotation, image_path)
    if annotation.is_normalized and annotation.image_size:
        return scale_annotation(annotation, annotation.image_size)
    return annotation


def resolve_item(item: Annotation | Fault, images: ImageIndex) -> Annotation | Fault:
    if isinstance(item, Fault):
        return item
    try:
        return resolve_annotation(item, images)
    except CrowdtallyError as error:
        return Fault(item.label_path, str(error))
    except (OSError, *STRUCTURE_ERRORS) as error:
        return Fault(item.label_path, f"invalid image reference: {error}")


def have_same_points(first: Annotation, second: Annotation) -> bool:
    return first.points.shape == second.points.shape and np.allclose(
        np.sort(first.points, axis=0), np.sort(second.points, axis=0), rtol=0, atol=POINT_TOLERANCE
    )


def count_shared_directories(annotation: Annotation) -> int:
    """Return how many of the last directories in the image's name are also those of the file that was found."""
    directory_names = PureWindowsPath(annotation.image_name or "").parts[-2::-1]
    return count_common_prefix(directory_names, annotation.image_path.parts[-2::-1] if annotation.image_path else ())


def merge_items(items: Iterable[Annotation | Fault]) -> SplitLabels:
    """Return one annotation per image, in order. A person's labels replace a model's; other conflicts are errors."""
    annotations: dict[object, Annotation] = {}
    faults = []
    for item in items:
        if isinstance(item, Fault):
            faults.append(item)
            continue
        key = item.image_path or (item.label_path, item.image_name)
        previous = annotations.setdefault(key, item)
        if previous is item:
            continue
        is_name_collision = previous.label_path == item.label_path and all(
            len(PureWindowsPath(other.image_name or "").parts) > 1 for other in (previous, item)
        )
        if is_name_collision and count_shared_directories(previous) != count_shared_directories(item):
            # north/a.jpg and south/a.jpg matched one file by name, so the other image is missing.
            missing, annotations[key] = sorted((previous, item), key=count_shared_directories)
            annotations[missing.label_path, missing.image_name] = replace(missing, image_path=None)
        elif previous.is_model_labelled and not item.is_model_labelled:
            annotations[key] = item
        elif not item.is_model_labelled and not have_same_points(previous, item):
            cause = (
                f"the labels of {item.image_path or item.image_name} are ambiguous: {previous.label_path} has "
                f"different ones for {previous.display_name}; keep one set, or give the path of one label file"
            )
            faults.append(Fault(item.label_path, cause))
    return SplitLabels(sort_annotations(list(annotations.values())), faults)


def interpret_boxes(labels: SplitLabels) -> SplitLabels:
    return labels._replace(annotations=relocate_body_boxes(discard_optional_boxes(labels.annotations)))


def sort_annotations(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Sort in numeric order if the names differ only in their numbers, and in name order otherwise."""
    names = [str(item.image_path or item.image_name or item.label_path) for item in annotations]
    stems = [name.rpartition(".")[0] or name for name in names]
    found_stems = [stem for stem, item in zip(stems, annotations, strict=True) if item.image_path] or stems
    if len({re.sub(r"\d+", "0", stem) for stem in found_stems}) == 1:
        names = [re.sub(r"\d+", lambda match: match[0].zfill(24), stem) for stem in stems]
    return [annotations[index] for index in sorted(range(len(names)), key=names.__getitem__)]
