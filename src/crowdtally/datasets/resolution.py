"""Joins annotations to their images and collects the faults of a split."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np

from crowdtally.datasets.annotation import Annotation, Fault
from crowdtally.datasets.dataset import SplitLabels
from crowdtally.datasets.file_index import ImageIndex
from crowdtally.errors import CrowdtallyError, DatasetError
from crowdtally.inference.decoding import read_image_size

MAX_LABEL_FILE_BYTES = 2**30
MAX_COORDINATE = 1e9
# What a parser raises on a file whose syntax or structure is not that of its format.
STRUCTURE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, ParseError)


def parse_safely[T](path: Path, parse_file: Callable[[Path], T]) -> T | Fault:
    """Return `parse_file(path)`, or the fault that prevented it."""
    try:
        if path.stat().st_size > MAX_LABEL_FILE_BYTES:
            return Fault(path, f"the file exceeds the limit of {MAX_LABEL_FILE_BYTES:,} bytes for a label file")
        return parse_file(path)
    except DatasetError as error:
        return Fault(path, str(error))
    except OSError as error:
        return Fault(path, error.strerror or str(error))
    except UnicodeDecodeError:
        return Fault(path, "the file is not UTF-8 text; save it as UTF-8")
    except KeyError as error:
        return Fault(path, f"the required field {error} is missing")
    except STRUCTURE_ERRORS as error:
        return Fault(path, f"invalid {path.suffix[1:].upper()} labels: {error}")


def resolve_annotation(annotation: Annotation, images: ImageIndex) -> Annotation:
    """Find the image of `annotation` and convert its coordinates to pixels."""
    if not (np.abs(annotation.points) < MAX_COORDINATE).all():
        subject = f" of {annotation.image_name}" if annotation.image_name else ""
        raise DatasetError(f"a point{subject} has a coordinate that is NaN, infinite or over {MAX_COORDINATE:,.0f}")
    image_path = annotation.image_path or images.find_image(annotation.label_path, annotation.image_name)
    annotation = replace(annotation, image_path=image_path)
    if not annotation.is_normalized:
        return annotation
    image_size = read_image_size(image_path) if image_path else annotation.image_size
    if image_size is None:
        return annotation
    return replace(
        annotation,
        points=annotation.points * image_size,
        box_sizes=None if annotation.box_sizes is None else annotation.box_sizes * image_size,
        image_size=annotation.image_size or image_size,
        is_normalized=False,
    )


def resolve_split(items: Iterable[Annotation | Fault], images: ImageIndex) -> SplitLabels:
    annotations: dict[object, Annotation] = {}
    faults = []
    for item in items:
        if isinstance(item, Fault):
            faults.append(item)
            continue
        try:
            annotation = resolve_annotation(item, images)
        except CrowdtallyError as error:
            faults.append(Fault(item.label_path, str(error)))
            continue
        key = annotation.image_path or (annotation.label_path, annotation.image_name)
        previous = annotations.setdefault(key, annotation)
        if previous is annotation or np.array_equal(previous.points, annotation.points):
            continue
        if previous.is_model_labelled and not annotation.is_model_labelled:
            annotations[key] = annotation
        elif previous.is_model_labelled == annotation.is_model_labelled:
            image = annotation.image_path or annotation.image_name
            cause = f"{image} already has different labels in {previous.label_path}; keep one set of labels"
            faults.append(Fault(annotation.label_path, cause))
    return SplitLabels(sort_annotations(list(annotations.values())), faults)


def sort_annotations(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Sort in numeric order if the names differ only in their numbers, and in name order otherwise."""
    names = [str(item.image_path or item.image_name or item.label_path) for item in annotations]
    stems = [name.rpartition(".")[0] or name for name in names]
    found_stems = [stem for stem, item in zip(stems, annotations, strict=True) if item.image_path] or stems
    if len({re.sub(r"\d+", "0", stem) for stem in found_stems}) == 1:
        names = [re.sub(r"\d+", lambda match: match[0].zfill(24), stem) for stem in stems]
    return [annotations[index] for index in sorted(range(len(names)), key=names.__getitem__)]
