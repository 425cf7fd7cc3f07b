"""Calibrates a model file's prediction interval on validation images, and records its scores in the card."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from crowdtally.datasets.sample import Sample
from crowdtally.evaluation.evaluate import Evaluation, evaluate_samples, score_image
from crowdtally.export.onnx_file import replace_card
from crowdtally.inference.counter import CrowdCounter
from crowdtally.inference.interval import compute_interval, fit_interval
from crowdtally.models.card import ModelCard
from crowdtally.models.model_file import read_card

QUANTIZATION_IMAGE_COUNT = 64
CARD_METRICS = ("mae", "rmse", "nae", "f1_4px", "f1_8px", "interval_coverage")

SampleSets = dict[str, list[Sample]]  # by dataset name


def select_samples(samples: Sequence[Sample], max_count: int) -> list[Sample]:
    """Return at most `max_count` evenly spaced samples."""
    count = min(max_count, len(samples))
    return [samples[index * len(samples) // count] for index in range(count)]


def select_per_dataset(sample_sets: SampleSets, max_count: int) -> SampleSets:
    return {name: select_samples(samples, max_count) for name, samples in sample_sets.items()}


def get_card_scores(evaluation: Evaluation) -> dict[str, float]:
    metrics = evaluation.metrics
    return {"image_count": len(evaluation.rows)} | {
        key: round(metrics[key], 4) for key in CARD_METRICS if key in metrics
    }


def score_model(path: Path, validation_sets: SampleSets, device: str) -> dict[str, dict[str, float]]:
    counter = CrowdCounter(path, device=device)
    return {
        f"{name} val": get_card_scores(evaluate_samples(counter, samples, name))
        for name, samples in validation_sets.items()
    }


def calibrate_model(
    path: Path,
    validation_sets: SampleSets,
    device: str,
    quantization_sets: SampleSets | None = None,
    unfitted_names: Collection[str] = (),
) -> ModelCard:
    """Rewrite the model at `path` with its interval and scores. With `quantization_sets`, it first becomes int8.

    The validation sets in `unfitted_names` are scored, but the interval is not fitted to them.
    """
    if quantization_sets:
        from crowdtally.export.quantization.quantizer import quantize_model

        selected = select_per_dataset(quantization_sets, max(1, QUANTIZATION_IMAGE_COUNT // len(quantization_sets)))
        quantize_model(path, [sample.image_path for samples in selected.values() for sample in samples], path)
    if not validation_sets:
        return read_card(path)
    counter = CrowdCounter(path, device=device)
    pairs_by_name = {
        name: list(zip(samples, counter.count_images(sample.image_path for sample in samples), strict=True))
        for name, samples in validation_sets.items()
    }
    fitted_names = [name for name in validation_sets if name not in unfitted_names]
    interval = fit_interval(
        [result for name in fitted_names for _, result in pairs_by_name[name]],
        [len(sample.points) for name in fitted_names for sample in validation_sets[name]],
        groups=[name for name in fitted_names for _ in validation_sets[name]],
        description=f"validation images of {', '.join(fitted_names)}",
    )
    scores = {}
    for name, pairs in pairs_by_name.items():
        rows = [
            replace(
                score_image(sample, result),
                prediction_interval=compute_interval(interval, result.count, result.point_scores),
            )
            for sample, result in pairs
        ]
        scores[f"{name} val"] = get_card_scores(Evaluation(name, rows))
    card = counter.card.model_copy(update={"interval": interval, "scores": scores})
    replace_card(path, card)
    return card
