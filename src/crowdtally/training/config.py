"""The typed tables of a training config. docs/training.md lists the keys."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from crowdtally.models.card import InputPolicy
from crowdtally.networks.config import NetworkConfig
from crowdtally.settings import Settings
from crowdtally.training.domains.config import DomainConfig

DENSITY_LOSS_NAMES = ("poisson", "mse", "bayesian", "dm_count")


def check_ascending(scales: tuple[float, float, float]) -> tuple[float, float, float]:
    if list(scales) != sorted(scales):
        raise ValueError("expected [minimum, mode, maximum] in ascending order")
    return scales


def check_density_loss(name: str) -> str:
    """Check the syntax alone: a model card stores a config, so validation must import nothing."""
    if name not in DENSITY_LOSS_NAMES and not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
        raise ValueError(f"expected {', '.join(DENSITY_LOSS_NAMES)}, or an import path such as my_losses:compute_loss")
    return name


def expand_crop_size(size: Any) -> Any:
    return (size, size) if isinstance(size, int) else size


Fraction = Annotated[float, Field(ge=0, le=1)]
ScaleRange = Annotated[tuple[PositiveFloat, PositiveFloat, PositiveFloat], AfterValidator(check_ascending)]


class DatasetConfig(Settings):
    path: str  # relative to data_root
    domain: str | None = None  # datasets with the same value are one domain; default: the dataset's name
    sampling_weight: PositiveFloat | None = None  # default: by train.sampling
    loss_weight: PositiveFloat = 1.0
    scale_range: ScaleRange | None = None  # default: augmentation.scale_range
    classes: list[str] | None = None
    columns: str | None = None  # of a label table, as in --columns
    exclude: list[str] = Field(default_factory=list)  # file stems of images to leave out of training and validation
    fits_interval: bool = True  # false: its validation images are scored, but do not calibrate the interval
    name: str | None = None
    terms: str | None = None


class AugmentationConfig(Settings):
    """Strengths, or probabilities per crop where the name says so."""

    scale_range: ScaleRange = (1.0, 1.0, 1.0)  # minimum, mode and maximum of a log-triangular distribution
    aspect_ratio: NonNegativeFloat = 0.0
    overhang_probability: Fraction = 0.1  # past the right and bottom, as in an image padded for inference
    flip_probability: Fraction = 0.5
    color_jitter: Fraction = 0.2
    gray_probability: Fraction = 0.0
    darkness_probability: Fraction = 0.0
    fog_probability: Fraction = 0.0
    blur_probability: Fraction = 0.0
    noise_probability: Fraction = 0.0
    jpeg_probability: Fraction = 0.0
    cutmix_probability: Fraction = 0.0
    texture_probability: Fraction = 0.0


class LossConfig(Settings):
    density: Annotated[str, AfterValidator(check_density_loss)] = "poisson"
    density_target: Literal["bilinear", "gaussian"] = "bilinear"
    density_weight: PositiveFloat = 1.0
    heatmap: Literal["bce", "mse"] = "bce"
    heatmap_weight: NonNegativeFloat = 0.08
    normalize_heatmap: bool = False  # divide its sum by the number of heatmap cells per density cell
    head_size_weight: NonNegativeFloat = 0.3
    scale: PositiveFloat = 0.01  # multiplies the sum of the three terms
    teacher_share: Fraction = 0.5  # of the loss, taken against the teacher's maps in place of the labels
    teacher_feature_weight: NonNegativeFloat = 2.0


class TrainConfig(Settings):
    steps: PositiveInt | None = None
    epochs: PositiveFloat | None = None  # used if steps is unset
    time_budget_seconds: PositiveFloat | None = None  # the schedule ends at the first of the limits that are set
    batch_size: PositiveInt = 8  # over all processes
    crop_size: Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(expand_crop_size)] = (384, 384)
    min_side: NonNegativeInt = 0  # images are resized into these bounds before the scale augmentation
    max_side: PositiveInt = 2048
    sampling: Literal["proportional", "balanced"] = "proportional"  # balanced: MDKNet's oversampling
    shuffle_epochs: bool = False  # sample images without replacement
    seed: NonNegativeInt = 0

    initial_model: str | None = None
    teacher: str | None = None

    optimizer: Literal["adamw", "adam", "muon"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    backbone_rate_factor: NonNegativeFloat = 0.6
    vit_rate_factor: NonNegativeFloat = 0.1
    vit_layer_decay: Fraction = 0.85
    weight_decay: NonNegativeFloat = 0.05
    schedule: Literal["cosine", "constant"] = "cosine"
    warmup_fraction: Fraction = 0.04
    max_gradient_norm: PositiveFloat | None = 5.0
    averaging_fraction: Fraction = 0.03  # the exported weights are a moving average over this part of the steps
    freeze_batch_norm_after: Fraction | None = None
    frozen_modules: list[str] = Field(default_factory=list)  # prefixes of parameter names

    @model_validator(mode="after")
    def check_run_length(self) -> Self:
        if not (self.steps or self.epochs or self.time_budget_seconds):
            raise ValueError("set steps, epochs or time_budget_seconds")
        return self


class RuntimeConfig(Settings):
    """Where and how a run executes. These may change when a run is resumed."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    process_count: PositiveInt = 1  # per machine: one for each GPU
    node_count: PositiveInt = 1
    precision: Literal["auto", "bfloat16", "float32"] = "auto"  # auto: bfloat16 where the hardware has it
    compile: bool = False
    image_cache_share: Fraction = 0.4  # of the device's memory, for decoded images
    checkpoint_interval_seconds: NonNegativeFloat = 120
    log_interval_steps: PositiveInt = 20
    validation_count: NonNegativeInt = 3  # validations during the run, besides the final one
    max_validation_images: PositiveInt = 500  # per dataset
    quantize: bool = False


class TrainingConfig(Settings):
    version: Literal[1] = 1
    name: str = "model"
    subject: str = "people"
    terms: str = ""
    data_root: str = "."
    datasets: list[DatasetConfig] = Field(default_factory=list)
    network: NetworkConfig = NetworkConfig()
    domains: DomainConfig = DomainConfig()
    augmentation: AugmentationConfig = AugmentationConfig()
    loss: LossConfig = LossConfig()
    train: TrainConfig
    runtime: RuntimeConfig = RuntimeConfig()
    input: InputPolicy = InputPolicy()
