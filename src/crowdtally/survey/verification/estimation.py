"""The total and its 90% confidence interval, from a reviewer's counts of the first patches of a check.

The total is a ratio estimate. Its variance is taken to be proportional to the total, with a dispersion that comes from
differences between the residuals of neighbouring patches. The interval inverts that test, as Wilson's does, so it is
wider upwards, and is about the rule of three if every count is zero.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crowdtally.errors import CrowdtallyError
from crowdtally.inference.interval import COVERAGE
from crowdtally.survey.verification.check import Check

type PatchCounts = Mapping[int, int | None]  # by patch number, from 1; None if it cannot be counted; absent if empty

MIN_COUNTED_PATCHES = 3
MIN_RELIABLE_PATCHES = 10
MAX_PATCH_HEAD_COUNT = 1_000_000
PRIOR_DISPERSION = 1.0  # one added Poisson residual, since residuals of zero do not show that all others are zero
UNCOUNTED_FACTORS = (0.5, 3.0)  # the assumed range of a patch without a count, relative to a counted one
MAX_LISTED_NUMBERS = 12


class TooFewPatchesError(CrowdtallyError):
    """Too few patches are counted for an interval."""


@dataclass(frozen=True)
class VerifiedCount:
    count: float
    confidence_interval: tuple[float, float]  # sampling error, widened if patches were uncountable or skipped
    model_count: float
    patch_count: int  # counted patches
    total_patch_count: int
    reviewer_count: int  # the sum over the counted patches
    uncountable_patches: tuple[int, ...]
    skipped_patches: tuple[int, ...]  # empty, though a later patch is not
    subject: str
    scope: str
    warnings: tuple[str, ...]

    @property
    def is_exact(self) -> bool:
        return self.patch_count == self.total_patch_count

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `verify estimate --json` prints."""
        values = {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}
        return values | {"is_exact": self.is_exact}


def compute_total(check: Check, counts: Mapping[int, int]) -> tuple[float, float, float]:
    """Return the estimate and the bounds of its sampling error."""
    from scipy.special import stdtrit

    sample_size = len(counts)
    if sample_size == check.total_patch_count:
        return (float(sum(counts.values())),) * 3
    if sample_size < MIN_COUNTED_PATCHES:
        raise TooFewPatchesError(f"an estimate needs {MIN_COUNTED_PATCHES} counted patches, found {sample_size}")
    numbers = sorted(counts, key=lambda number: check.patches[number - 1].rank)
    values = np.array([counts[number] for number in numbers], float)
    auxiliary_values = np.array([check.patches[number - 1].auxiliary_value for number in numbers])
    expansion_factor = check.auxiliary_total / auxiliary_values.sum()
    total = float(values.sum() * expansion_factor)
    dispersion = PRIOR_DISPERSION
    if values.any():
        residuals = values - auxiliary_values * values.sum() / auxiliary_values.sum()
        dispersion = (np.square(np.diff(residuals)).sum() / 2 / values.mean() + PRIOR_DISPERSION) / (sample_size - 1)
    quantile = stdtrit(2 * (sample_size - 1) / 3, (1 + COVERAGE) / 2)  # successive differences are correlated
    shift = float(quantile**2 * dispersion * expansion_factor * (1 - sample_size / check.total_patch_count) / 2)
    half_width = math.sqrt(shift * (shift + 2 * total))
    return total, total + shift - half_width, total + shift + half_width


def format_numbers(numbers: Sequence[int]) -> str:
    listed = ", ".join(map(str, numbers[:MAX_LISTED_NUMBERS])) + (", ..." if len(numbers) > MAX_LISTED_NUMBERS else "")
    return f"patch {listed}" if len(numbers) == 1 else f"{len(numbers):,} patches ({listed})"


def estimate_total(check: Check, counts: PatchCounts) -> VerifiedCount:
    """Empty patches after the last answered one only shorten the sample. Other gaps may depend on the crowd."""
    counted = {number: count for number, count in counts.items() if count is not None}
    total, low, high = compute_total(check, counted)
    last_number, reviewer_count = max(counts), sum(counted.values())
    uncountable = sorted(counts.keys() - counted.keys())
    skipped = [number for number in range(1, last_number) if number not in counts]
    warnings = list(check.warnings)
    if uncountable or skipped:
        uncounted_share = 1 - len(counted) / last_number
        low_factor, high_factor = (1 + uncounted_share * (factor - 1) for factor in UNCOUNTED_FACTORS)
        low, high = low * low_factor, high * high_factor
        causes = ((uncountable, "could not be counted"), (skipped, "had an empty count"))
        warnings.append(
            " and ".join(f"{format_numbers(numbers)} {cause}" for numbers, cause in causes if numbers)
            + f". That is {uncounted_share:.0%} of the sample. It is not taken as zero: the total assumes that the "
            "model errs there as it does in the counted patches, and the interval is widened to allow "
            f"{UNCOUNTED_FACTORS[0]:g} to {UNCOUNTED_FACTORS[1]:g} times an average patch, which is an assumption"
        )
    if unreached := range(last_number + 1, check.listed_patch_count + 1):
        warnings.append(
            f"the sample ends before {format_numbers(unreached)}, with an empty count; an empty count is not zero"
        )
    if len(counted) < min(MIN_RELIABLE_PATCHES, check.total_patch_count):
        warnings.append(f"the interval rests on {len(counted)} patches; count at least {MIN_RELIABLE_PATCHES}")
    total = max(total, float(reviewer_count))
    return VerifiedCount(
        count=total,
        confidence_interval=(max(low, float(reviewer_count)), max(high, total)),
        model_count=check.model_count,
        patch_count=len(counted),
        total_patch_count=check.total_patch_count,
        reviewer_count=reviewer_count,
        uncountable_patches=tuple(uncountable),
        skipped_patches=tuple(skipped),
        subject=check.subject,
        scope=check.scope,
        warnings=tuple(warnings),
    )
