"""The result of a fine-tuning run, as JSON and as text."""

import math
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crowdtally.evaluation.evaluate import Evaluation
from crowdtally.models.card import ModelCard

MIN_CALIBRATION_IMAGE_COUNT = 9  # the fewest residuals whose maximum bounds a new one with a probability of 90%
MIN_F1_GAIN = 0.02
MAX_NOISE_STANDARD_ERRORS = 2.0
MAX_RELATIVE_ERROR = 0.8  # the MAE over the mean count; a model that always counts 0 has 1


@dataclass(frozen=True)
class FinetuningResult:
    """`before` scores the base model; `after` scores each image with the fold model that did not train on it."""

    model_path: Path
    card: ModelCard
    base_name: str
    image_count: int
    fold_count: int  # 0 with one image, which cannot be held out
    before: Evaluation | None
    after: Evaluation | None
    is_improved: bool | None  # None if no image was held out
    is_localization_improved: bool  # the MAE did not fall, but `has_better_localization` is true
    is_finetuned: bool  # False: the file contains the base model's weights
    is_recalibrated: bool
    scale: float | None  # None: the scale depends on the image
    step_count: int
    elapsed_seconds: float
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `finetune --json` prints."""
        return {
            "model_path": str(self.model_path),
            "base_model": self.base_name,
            "subject": self.card.subject,
            "image_count": self.image_count,
            "held_out_image_count": len(self.after.rows) if self.after else 0,
            "fold_count": self.fold_count,
            "before": get_scores(self.before) if self.before else None,
            "after": get_scores(self.after) if self.after else None,
            "improved": self.is_improved,
            "finetuned": self.is_finetuned,
            "recalibrated": self.is_recalibrated,
            "quantized": self.card.quantized,
            "scale": self.scale,
            "step_count": self.step_count,
            "elapsed_seconds": round(self.elapsed_seconds, 1),
            "warnings": list(self.warnings),
        }

    def format_summary(self) -> str:
        lines = ["One image leaves none to hold out, so the error was not measured. Label about ten images."]
        if self.before and self.after:
            before, after, rows = self.before.metrics, self.after.metrics, self.after.rows
            mean_count = sum(row.true_count for row in rows) / len(rows)
            lines = [
                f"Error on {len(rows)} held-out images ({self.fold_count}-fold cross-validation), "
                f"with a mean of {mean_count:,.1f} {self.card.subject}:",
                *(
                    f"  {label:<7} MAE {row['mae']:.2f}, RMSE {row['rmse']:.2f}, F1 at 8 px {row['f1_8px']:.2f}"
                    for label, row in (("before", before), ("after", after))
                ),
            ]
            if self.is_improved:
                lines.append(f"Fine-tuning cut the MAE by {1 - after['mae'] / before['mae']:.0%}.")
            elif self.is_localization_improved:
                lines.append(
                    "Fine-tuning did not lower the MAE on these images, but the difference is within their noise and "
                    "the points are placed better, so the output has the fine-tuned weights. Label more to be sure."
                )
            elif self.is_finetuned:
                lines.append("Fine-tuning did not help. The output has the fine-tuned weights, as --keep-worse asks.")
            else:
                lines.append(f"Fine-tuning did not help, so the output has the unchanged weights of {self.base_name}.")
        lines.append(
            f"The 90% interval was recalibrated on {self.card.interval.image_count} held-out images."
            if self.is_recalibrated
            else f"The 90% interval is that of {self.base_name}: "
            f"recalibration needs {MIN_CALIBRATION_IMAGE_COUNT} held-out images."
        )
        return "\n".join([*lines, *(f"Warning: {warning}." for warning in self.warnings), str(self.model_path)])


def has_better_localization(before: Evaluation, after: Evaluation) -> bool:
    """Return whether F1 rose while the MAE did not rise significantly.

    The MAE of ten images is noisy, and F1 is computed over all their heads, so F1 is the tie-breaker.
    """
    changes = [abs(new.error) - abs(old.error) for old, new in zip(before.rows, after.rows, strict=True)]
    standard_error = statistics.stdev(changes) / math.sqrt(len(changes))
    is_within_noise = statistics.fmean(changes) <= MAX_NOISE_STANDARD_ERRORS * standard_error
    return is_within_noise and after.metrics["f1_8px"] >= before.metrics["f1_8px"] + MIN_F1_GAIN


def describe_excessive_error(evaluation: Evaluation, image_kind: str) -> str | None:
    """Return a message if the counts of `evaluation` are about as wrong as a constant 0, or worse."""
    mae, mean_count = evaluation.metrics["mae"], statistics.fmean(row.true_count for row in evaluation.rows)
    if mae <= MAX_RELATIVE_ERROR * mean_count:
        return None
    return (
        f"the model is unreliable: its MAE is {mae:,.1f} on {image_kind} images with a mean count of {mean_count:,.1f}"
    )


def get_scores(evaluation: Evaluation) -> dict[str, float]:
    """Return the metrics but the interval's coverage, which held-out images cannot show once they calibrate it."""
    return {name: round(value, 4) for name, value in evaluation.metrics.items() if name != "interval_coverage"}
