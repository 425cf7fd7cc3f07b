"""Calibrates a model file's prediction interval on validation images, and records its scores in the card."""

import io
import statistics
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from crowdtally.datasets.sample import Sample
from crowdtally.evaluation.evaluate import Evaluation, evaluate_samples, score_image
from crowdtally.export.onnx_file import replace_card
from crowdtally.images.decoding import load_image, scale_size
from crowdtally.inference.counter import CrowdCounter
from crowdtally.inference.interval import compute_interval, fit_interval
from crowdtally.inference.result import CountResult
from crowdtally.models.card import ModelCard
from crowdtally.models.model_file import read_card

QUANTIZATION_IMAGE_COUNT = 64
DOWNSCALE_FACTORS = (0.6, 0.4, 0.2)
MIN_DENSE_MEDIAN_COUNT = 200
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


def find_dense_set(sample_sets: SampleSets) -> str | None:
    """Return the name of the set with the highest median count, if it is dense and is not the only set."""
    medians = {
        name: statistics.median(len(sample.points) for sample in samples)
        for name, samples in sample_sets.items()
        if samples
    }
    if len(medians) < 2 or max(medians.values()) < MIN_DENSE_MEDIAN_COUNT:
        return None
    return max(medians, key=medians.__getitem__)


def encode_downscaled(path: Path, factor: float) -> bytes:
    image, buffer = load_image(path), io.BytesIO()
    image.resize(scale_size(image.size, factor), Image.Resampling.LANCZOS).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def count_downscaled(counter: CrowdCounter, samples: Sequence[Sample]) -> list[tuple[Sample, CountResult]]:
    """Count each sample at each of DOWNSCALE_FACTORS.

    Few datasets label heads of under 4 pixels. Without such images, the fit underestimates how fast the error grows
    with the difficulty, and the conformal factor then widens every interval.
    """
    files = (encode_downscaled(sample.image_path, factor) for factor in DOWNSCALE_FACTORS for sample in samples)
    return list(zip([*samples] * len(DOWNSCALE_FACTORS), counter.count_images(files), strict=True))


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
    fitted_pairs = {name: pairs for name, pairs in pairs_by_name.items() if name not in unfitted_names}
    description = f"validation images of {', '.join(fitted_pairs)}"
    dense_name = find_dense_set({name: validation_sets[name] for name in fitted_pairs})
    if dense_name is not None and counter.card.input.auto_scale is not None:
        fitted_pairs[dense_name] = pairs_by_name[dense_name] + count_downscaled(counter, validation_sets[dense_name])
        description += f", with downscaled copies of {dense_name}"
    interval = fit_interval(
        [result for pairs in fitted_pairs.values() for _, result in pairs],
        [len(sample.points) for pairs in fitted_pairs.values() for sample, _ in pairs],
        groups=[name for name, pairs in fitted_pairs.items() for _ in pairs],
        description=description,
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
