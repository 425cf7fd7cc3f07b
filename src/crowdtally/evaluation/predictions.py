"""Scores another model's points or counts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from crowdtally.datasets.annotation import Annotation, Fault, LabelFile
from crowdtally.datasets.archives import extract_archive
from crowdtally.datasets.collection import DOCUMENTATION_PATTERN, find_yolo_settings
from crowdtally.datasets.dataset import Dataset, SplitLabels
from crowdtally.datasets.file_index import ImageIndex, walk_files
from crowdtally.datasets.readers.registry import LABEL_SUFFIXES, read_label_file
from crowdtally.datasets.readers.yolo import is_settings_file
from crowdtally.datasets.resolution import interpret_boxes, parse_safely, resolve_item
from crowdtally.datasets.sample import Sample
from crowdtally.errors import DatasetError, UsageError
from crowdtally.evaluation.evaluate import Evaluation, score_image
from crowdtally.evaluation.image_ids import IdRule, match_images
from crowdtally.evaluation.prediction_files import (
    Prediction,
    check_prediction,
    parse_point_lines,
    read_lines,
    read_prediction_file,
)

FORMATS_HINT = "expected a label format, a table of image and count, JSON lines, `id count` or `id N x y ...`"
TRUTH_FORMAT = "NWPU-Crowd localisation truth"


def read_annotations(path: Path) -> list[tuple[str, Annotation]]:
    """Return the image id and the annotation of each image in a label file, a directory of them or a zip archive."""
    root = extract_archive(path) if path.suffix.lower() == ".zip" and path.is_file() else path
    files = list(walk_files(root)) if root.is_dir() else [root]
    parse_file = partial(read_label_file, yolo_settings=find_yolo_settings(files))
    annotations = []
    for file in files:
        is_documentation = is_settings_file(file) or DOCUMENTATION_PATTERN.fullmatch(file.name)
        if is_documentation or file.suffix.lower() not in LABEL_SUFFIXES:
            continue
        label_file = parse_safely(file, parse_file)
        if isinstance(label_file, LabelFile):
            own_id = (file.relative_to(root) if file != root else Path(file.name)).with_suffix("").as_posix()
            annotations += [(item.image_name or own_id, item) for item in label_file.annotations]
        elif label_file.is_error or file == root:
            raise DatasetError(f"{label_file}" + ("" if label_file.is_error else f"; {FORMATS_HINT}"))
    if not annotations:
        raise DatasetError(f"{path}: no predictions: {FORMATS_HINT}")
    return annotations


def convert_annotations(
    path: Path, annotations: Sequence[Annotation], image_paths: Sequence[Path], classes: Sequence[str]
) -> list[Prediction]:
    """Convert boxes and coordinates as for labels. `classes` applies only if the predictions have several."""
    resolved = []
    for annotation, image_path in zip(annotations, image_paths, strict=True):
        item = resolve_item(replace(annotation, image_path=image_path), ImageIndex((), (), ()))
        if isinstance(item, Fault):
            raise DatasetError(str(item))
        resolved.append(item)
    dataset = Dataset(path, path.name, "", {"all": lambda: interpret_boxes(SplitLabels(resolved, []))})
    if len(dataset.count_classes(["all"])) > 1:
        dataset = replace(dataset, classes=classes)
    return [Prediction(item.display_name, len(item.points), item.points) for item in dataset.read_annotations("all")]


def load_predictions(
    path: Path, samples: Sequence[Sample], id_rule: IdRule | None, classes: Sequence[str]
) -> dict[Path, Prediction]:
    """Return the prediction for the image of each sample, or raise if there is not exactly one for each."""
    if not path.exists():
        raise DatasetError(f"{path}: no such file or directory")
    sample_paths = [sample.image_path for sample in samples]

    def match_ids(image_ids: Sequence[str]) -> list[Path]:
        try:
            return match_images(image_ids, sample_paths, id_rule)
        except (DatasetError, UsageError) as error:
            raise type(error)(f"{path}: {error}") from error

    # One image's `x y` rows would also parse as `id count`.
    is_own_label_file = len(samples) == 1 and ImageIndex(sample_paths, (), ()).find_candidates(path.stem)
    predictions = None if path.is_dir() or is_own_label_file else parse_safely(path, read_prediction_file)
    if isinstance(predictions, Fault):
        raise DatasetError(str(predictions))
    if predictions is not None:
        return dict(zip(match_ids([item.image_id for item in predictions]), predictions, strict=True))
    image_ids, annotations = zip(*read_annotations(path), strict=True)
    image_paths = match_ids(image_ids)
    return dict(zip(image_paths, convert_annotations(path, annotations, image_paths, classes), strict=True))


def load_truth_file(path: Path) -> Dataset | None:
    """Return the dataset of a file of `id N x y ...` lines, or None if `path` is not one. It needs no images."""
    if path.suffix.lower() != ".txt" or not path.is_file():
        return None
    rows = parse_safely(path, lambda path: list(map(check_prediction, parse_point_lines(read_lines(path)) or ())))
    if isinstance(rows, Fault):
        raise DatasetError(str(rows))
    annotations = [Annotation(path, np.asarray(row.points), image_path=Path(f"{row.image_id}.jpg")) for row in rows]
    return Dataset(path, path.name, TRUTH_FORMAT, {"all": lambda: SplitLabels(annotations, [])}) if rows else None


def score_predictions(predictions: dict[Path, Prediction], samples: Sequence[Sample], name: str) -> Evaluation:
    if not samples:
        raise DatasetError(f"{name}: no labelled images to score")
    return Evaluation(name, [score_image(sample, predictions[sample.image_path]) for sample in samples])


def evaluate_predictions(
    path: str | Path,
    samples: Sequence[Sample],
    name: str,
    *,
    id_rule: IdRule | None = None,
    classes: Sequence[str] = (),
) -> Evaluation:
    """Score the predictions in the file or directory `path`. `id_rule` is `--prediction-ids`."""
    return score_predictions(load_predictions(Path(path), samples, id_rule, classes), samples, name)
