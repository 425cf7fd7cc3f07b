"""Scores a model on labelled samples, through the code that counts users' images."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from crowdtally.datasets.count_ranges import name_count_range
from crowdtally.datasets.sample import Sample
from crowdtally.errors import DatasetError
from crowdtally.evaluation.localization import count_matches, score_localization

if TYPE_CHECKING:
    from crowdtally.evaluation.prediction_files import Prediction
    from crowdtally.inference.counter import CrowdCounter
    from crowdtally.inference.result import CountResult

MATCH_RADII = (4, 8)  # pixels of the original image


@dataclass(frozen=True)
class ImageScore:
    image_path: Path
    true_count: int
    count: float
    prediction_interval: tuple[float, float] | None  # None: another model's prediction, which has none
    point_count: int | None  # None: the prediction is a count alone
    match_counts: dict[int, int]  # by radius; empty without points

    @property
    def error(self) -> float:
        return self.count - self.true_count

    @property
    def is_covered(self) -> bool | None:
        interval = self.prediction_interval
        return None if interval is None else interval[0] <= self.true_count <= interval[1]

    def to_dict(self) -> dict[str, Any]:
        """Return the cells of a row of `evaluate --csv`. Those that do not apply are None."""
        low, high = self.prediction_interval or (None, None)
        return {
            "image_path": str(self.image_path),
            "true_count": self.true_count,
            "count": self.count,
            "error": self.error,
            "interval_low": low,
            "interval_high": high,
            "point_count": self.point_count,
        } | {f"matches_{radius}px": self.match_counts.get(radius) for radius in MATCH_RADII}


@dataclass(frozen=True)
class Evaluation:
    name: str
    rows: Sequence[ImageScore]

    @property
    def metrics(self) -> dict[str, float]:
        """mae, rmse, nae, bias, precision, recall and F1 per radius, and interval_coverage.

        `nae` is absent if every image is empty, because it is then undefined. The localisation scores are absent unless
        every image has points, and interval_coverage unless every image has an interval.
        """
        errors = np.array([row.error for row in self.rows])
        true_counts = np.array([row.true_count for row in self.rows])
        metrics = {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.square(errors).mean()))}
        if (is_occupied := true_counts > 0).any():
            metrics["nae"] = float((np.abs(errors[is_occupied]) / true_counts[is_occupied]).mean())
        metrics["bias"] = float(errors.mean())
        if all(row.match_counts for row in self.rows):
            point_count = sum(row.point_count or 0 for row in self.rows)
            for radius in MATCH_RADII:
                match_count = sum(row.match_counts[radius] for row in self.rows)
                score = score_localization(match_count, point_count, int(true_counts.sum()))
                metrics |= {f"{key}_{radius}px": value for key, value in score._asdict().items()}
        if all(row.prediction_interval for row in self.rows):
            metrics["interval_coverage"] = sum(bool(row.is_covered) for row in self.rows) / len(self.rows)
        return metrics

    def select_worst(self, row_count: int) -> list[ImageScore]:
        return sorted(self.rows, key=lambda row: -abs(row.error))[:row_count]

    def group_by_count_range(self) -> list[Evaluation]:
        """Return one evaluation for each range of true counts that has an image, named after the range."""
        rows = sorted(self.rows, key=lambda row: row.true_count)
        groups = groupby(rows, key=lambda row: name_count_range(row.true_count))
        return [Evaluation(name, list(group)) for name, group in groups]

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `evaluate --json` prints. An undefined `nae` is None."""
        return {
            "dataset": self.name,
            "image_count": len(self.rows),
            "mae": None,
            "rmse": None,
            "nae": None,
        } | self.metrics


def score_image(sample: Sample, result: CountResult | Prediction) -> ImageScore:
    points = result.points
    return ImageScore(
        sample.image_path,
        len(sample.points),
        result.count,
        result.prediction_interval,
        None if points is None else len(points),
        {radius: count_matches(points, sample.points, radius) for radius in MATCH_RADII if points is not None},
    )


def evaluate_samples(
    counter: CrowdCounter,
    samples: Sequence[Sample],
    name: str,
    *,
    observe_results: Callable[[Iterable[CountResult]], Iterable[CountResult]] = iter,
) -> Evaluation:
    """Count and score every sample. An unreadable image raises, because a score of the others is not comparable.

    `observe_results` passes the stream of results through, for example to show progress.
    """
    if not samples:
        raise DatasetError(f"{name}: no labelled images to score")
    results = observe_results(counter.count_images([sample.image_path for sample in samples]))
    return Evaluation(name, [score_image(sample, result) for sample, result in zip(samples, results, strict=True)])
