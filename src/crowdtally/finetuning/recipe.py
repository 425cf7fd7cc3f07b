"""The training settings of a fine-tuning run."""

import math
from typing import NamedTuple

from crowdtally.finetuning.baseline import Baseline
from crowdtally.models.card import ModelCard
from crowdtally.runtimes.protocol import round_up
from crowdtally.training.config import AugmentationConfig, TrainConfig, TrainingConfig
from crowdtally.training.data.crops import SourceImage
from crowdtally.training.domains.config import DomainConfig

BATCH_SIZE, CROP_SIZE = 4, 192
FIXED_SCALE_SPREAD, VARYING_SCALE_SPREAD = 1.25, 1.7  # the scale augmentation's largest factor
MIN_STEP_LIMIT = 100  # per run; the time budget may end a run earlier
ALWAYS_FROZEN_MODULES = ("vit.", "domain_encoder.")


class Recipe(NamedTuple):
    learning_rate: float
    frozen_modules: tuple[str, ...]
    fold_count: int
    epoch_count: int  # per run


# For a base model that detects the subject. The backbone's first layers take the most time to train.
ADAPTATION_RECIPE = Recipe(
    3e-4,
    (*ALWAYS_FROZEN_MODULES, "backbone.model.conv_stem.", "backbone.model.bn1.", "backbone.model.blocks.0."),
    4,
    15,
)
RETRAINING_RECIPE = Recipe(1e-3, ALWAYS_FROZEN_MODULES, 3, 20)


def build_config(card: ModelCard, recipe: Recipe, baseline: Baseline) -> TrainingConfig:
    scale = baseline.training_scale
    spread = VARYING_SCALE_SPREAD if baseline.fixed_scale is None else FIXED_SCALE_SPREAD
    return TrainingConfig(
        name=card.name,
        subject=card.subject,
        input=card.input,
        domains=DomainConfig(loss_weight=0),
        augmentation=AugmentationConfig(
            scale_range=(scale / spread, scale, scale * spread),
            aspect_ratio=0.1,
            color_jitter=0.3,
            cutmix_probability=0.5,
        ),
        train=TrainConfig(
            epochs=recipe.epoch_count,
            batch_size=BATCH_SIZE,
            crop_size=(round_up(CROP_SIZE, card.layout.size_multiple),) * 2,
            min_side=card.input.min_side,
            max_side=card.input.max_side or TrainConfig.model_fields["max_side"].default,
            learning_rate=recipe.learning_rate,
            weight_decay=0,
            warmup_fraction=0.1,
            averaging_fraction=0.2,
            freeze_batch_norm_after=0,
            frozen_modules=list(recipe.frozen_modules),
        ),
    )


def compute_step_limit(images: list[SourceImage], config: TrainConfig, recipe: Recipe) -> int:
    """Return the steps of one run. An epoch is as many pixels as the images have at their training scale."""
    pixel_count = sum(math.prod(image.size) * (image.base_scale * image.scale_range[1]) ** 2 for image in images)
    batch_pixel_count = config.batch_size * math.prod(config.crop_size)
    return max(MIN_STEP_LIMIT, round(recipe.epoch_count * pixel_count / batch_pixel_count))
