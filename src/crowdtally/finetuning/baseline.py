"""Counts the labelled images with the base model, and decides from the results how to train."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from crowdtally.datasets.sample import Sample
from crowdtally.errors import UsageError
from crowdtally.export.calibration import select_samples
from crowdtally.finetuning import scale as scales
from crowdtally.images.decoding import read_image_size
from crowdtally.inference.counter import CrowdCounter
from crowdtally.inference.result import CountResult
from crowdtally.inference.scale import select_initial_scale
from crowdtally.models.card import InputPolicy

MAX_SCORED_IMAGE_COUNT, MIN_SCORED_IMAGE_COUNT = 60, 5
SCORING_BUDGET_SHARE, SCALE_SEARCH_BUDGET_SHARE = 0.06, 0.04
MAX_SCALE_SEARCH_IMAGE_COUNT, MIN_SCALE_SEARCH_IMAGE_COUNT = 10, 5
MIN_DETECTION_F1 = 0.3  # below this localisation F1, the base model is retrained as for a new subject


@dataclass(frozen=True)
class Baseline:
    results: dict[Sample, CountResult]  # of the images that are scored before and after, in dataset order
    seconds_per_image: float
    detects_subject: bool  # the base model has the same subject, and an F1 of at least MIN_DETECTION_F1
    policy: InputPolicy  # of the fine-tuned model
    fixed_scale: float | None
    training_scale: float  # relative to the size that the bounds of `policy` give an image


def count_samples(counter: CrowdCounter, samples: Sequence[Sample]) -> dict[Sample, CountResult]:
    return dict(zip(samples, counter.count_images(sample.image_path for sample in samples), strict=True))


def count_within_budget(
    counter: CrowdCounter, samples: Sequence[Sample], budget_seconds: float
) -> tuple[dict[Sample, CountResult], float]:
    """Count as many evenly spaced samples as fit in `budget_seconds`. Also return the seconds per image."""
    start_time = time.monotonic()
    results = count_samples(counter, select_samples(samples, MIN_SCORED_IMAGE_COUNT))
    max_sample_count = int(budget_seconds * len(results) / max(time.monotonic() - start_time, 1e-3))
    selected = select_samples(samples, min(max(max_sample_count, len(results)), MAX_SCORED_IMAGE_COUNT))
    results |= count_samples(counter, [sample for sample in selected if sample not in results])
    return {sample: results[sample] for sample in selected}, (time.monotonic() - start_time) / len(results)


def measure_baseline(
    counter: CrowdCounter, samples: Sequence[Sample], subject: str, scale: float | None, time_budget_seconds: float
) -> Baseline:
    """`scale` is the user's choice, if there is one."""
    sizes = {tuple(sorted(read_image_size(sample.image_path))) for sample in samples}
    if scale is not None and len(sizes) > 1:
        raise UsageError(f"--scale needs images of one size, and the labelled images have {len(sizes)} sizes")
    results, seconds_per_image = count_within_budget(counter, samples, SCORING_BUDGET_SHARE * time_budget_seconds)
    nonempty_results = {sample: result for sample, result in results.items() if len(sample.points)} or results
    base_results = list(nonempty_results.values())
    # The density gate and factor correct errors of the base weights, which fine-tuning replaces.
    policy = counter.card.input.model_copy(update={"density_gate": None, "density_factor": 1.0})
    base_scale, size = scales.get_median_scale(base_results), (base_results[0].width, base_results[0].height)
    detects_subject = (
        subject == counter.card.subject
        and scales.compute_f1(list(nonempty_results), base_results, base_scale) >= MIN_DETECTION_F1
    )
    if not detects_subject:  # both depend on the predicted head sizes
        policy = policy.model_copy(update={"auto_scale": None, "peak_counting": None})
    if scale is None and len(sizes) == 1:
        if not detects_subject:
            scale = scales.select_scale_by_labels(policy, samples, size)
        elif scales.has_stable_scale(base_results):
            seconds_per_sample = seconds_per_image * sum(factor**2 for factor in scales.CANDIDATE_FACTORS)
            sample_count = math.floor(SCALE_SEARCH_BUDGET_SHARE * time_budget_seconds / seconds_per_sample)
            searched = select_samples(list(nonempty_results), min(sample_count, MAX_SCALE_SEARCH_IMAGE_COUNT))
            scale = base_scale
            if len(searched) >= MIN_SCALE_SEARCH_IMAGE_COUNT:
                scale = scales.select_scale_by_f1(counter, searched, size, base_scale)
    if scale is not None:
        scale = select_initial_scale(size, scales.build_fixed_policy(policy, size, scale))  # it bounds enlargement
        policy = scales.build_fixed_policy(policy, size, scale)
        return Baseline(
            results, seconds_per_image * max(1, scale / base_scale) ** 2, detects_subject, policy, scale, 1.0
        )
    bounds = policy.model_copy(update={"auto_scale": None})
    ratios = [result.scale / select_initial_scale((result.width, result.height), bounds) for result in base_results]
    return Baseline(
        results, seconds_per_image, detects_subject, policy, None, float(np.median(ratios)) if detects_subject else 1.0
    )
