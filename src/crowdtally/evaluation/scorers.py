"""The two sources of what `evaluate` scores: one of our models, and a file of another model's predictions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crowdtally.datasets.dataset import Dataset
from crowdtally.datasets.file_index import walk_files
from crowdtally.datasets.sample import Sample
from crowdtally.evaluation.evaluate import Evaluation, evaluate_samples
from crowdtally.evaluation.image_ids import IdRule
from crowdtally.evaluation.prediction_files import Prediction
from crowdtally.evaluation.predictions import TRUTH_FORMAT, load_predictions, score_predictions

if TYPE_CHECKING:
    from crowdtally.inference.counter import CrowdCounter
    from crowdtally.inference.result import CountResult


@dataclass
class ModelScorer:
    counter: CrowdCounter
    track_progress: Callable[[Iterable[CountResult], str, int], Iterable[CountResult]]

    @property
    def input_paths(self) -> list[Path]:
        return [self.counter.model_path]

    @property
    def title(self) -> str:
        return f"model {self.counter.card.name}"

    def to_dict(self) -> dict[str, Any]:
        return {"model": {"name": self.counter.card.name, "hash": self.counter.model_hash}}

    def score_samples(self, dataset: Dataset, samples: Sequence[Sample], name: str) -> Evaluation:
        return evaluate_samples(
            self.counter, samples, name, observe_results=lambda items: self.track_progress(items, name, len(samples))
        )

    def predict_images(self, image_paths: Sequence[Path]) -> Iterable[CountResult | Prediction]:
        return self.counter.count_images(image_paths)


@dataclass
class PredictionScorer:
    path: Path
    id_rule: IdRule | None
    predictions: dict[Path, Prediction] = field(default_factory=dict)

    @property
    def input_paths(self) -> list[Path]:
        return [self.path, *walk_files(self.path)]

    @property
    def title(self) -> str:
        return f"predictions {self.path.name}"

    def to_dict(self) -> dict[str, Any]:
        return {"predictions": str(self.path)}

    def score_samples(self, dataset: Dataset, samples: Sequence[Sample], name: str) -> Evaluation:
        id_rule = self.id_rule or ("name" if dataset.format_name == TRUTH_FORMAT else None)  # both files have ids
        self.predictions = load_predictions(self.path, samples, id_rule, dataset.classes)
        return score_predictions(self.predictions, samples, name)

    def predict_images(self, image_paths: Sequence[Path]) -> Iterable[CountResult | Prediction]:
        return [self.predictions[path] for path in image_paths]


type Scorer = ModelScorer | PredictionScorer
