"""The model card: everything that a model file says about itself."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from crowdtally.settings import Settings

FORMAT_VERSION = 2  # docs/model-file.md says when it rises
CARD_METADATA_KEY = "crowdtally.card"

Score = Annotated[float, Field(ge=0, le=1)]


class AutoScale(Settings):
    """Scale selection from the network's `head_size` output. Sizes are in pixels of the network's input."""

    probe_pixels: int = Field(default=1024 * 1024, gt=0)  # larger images are first counted at this area
    quantile: float = Field(default=0.3, gt=0, lt=1)  # of head sizes, weighted by density
    target_head_size: float = Field(default=14.0, gt=0)
    head_size_range: tuple[float, float] = (9.0, 48.0)  # a scale that puts the quantile in this range is accepted
    max_scale: float = Field(default=2.5, gt=0)
    # The density is averaged with that of further passes, at these factors of the selected scale.
    averaged_factors: tuple[Annotated[float, Field(ge=0.25, le=4)], ...] = Field(default=(), max_length=8)


class DensityGate(Settings):
    """Density is dropped if the best heatmap score in `scope` is under `closed_score`, and whole above `open_score`."""

    scope: Literal["block", "tile"] = "block"  # the 3 x 3 blocks around a cell, or all that the network saw with it
    closed_score: Score = 0.15
    open_score: Score = 0.35

    @model_validator(mode="after")
    def check_order(self) -> Self:
        if self.closed_score >= self.open_score:
            raise ValueError("closed_score must be less than open_score")
        return self


class PeakCounting(Settings):
    """Large heads are counted by the heatmap's peaks. Over each range, a factor rises from 0 to 1."""

    head_size_range: tuple[PositiveFloat, PositiveFloat] = (3.0, 20.0)  # pixels; the share of the peaks in the count
    score_range: tuple[Score, Score] = (0.2, 0.35)  # the people that a peak counts as

    @model_validator(mode="after")
    def check_order(self) -> Self:
        if any(low >= high for low, high in (self.head_size_range, self.score_range)):
            raise ValueError("head_size_range and score_range must each be [low, high], with low less than high")
        return self


class InputPolicy(Settings):
    """How an image is resized and tiled for the network, and which of its density counts."""

    min_side: int = Field(default=448, ge=0)  # a shorter side is enlarged to this
    max_side: int | None = Field(default=2048, gt=0)  # without auto_scale, a longer side is shrunk to this
    tile_size: int | None = Field(default=2048, gt=0)  # None: the whole image in one pass
    tile_context: int = Field(default=128, ge=0)
    auto_scale: AutoScale | None = None
    mirror: bool = False  # average the maps of each tile and of its mirror image
    density_gate: DensityGate | None = None  # applies only to a network with a heatmap
    density_factor: float = Field(default=1.0, gt=0)  # corrects a bias that validation images show
    peak_counting: PeakCounting | None = None  # applies only to a network with a heatmap and head sizes


class OutputLayout(Settings):
    """The geometry of the graph: see docs/model-file.md."""

    size_multiple: int = Field(gt=0)  # input height and width are multiples of this
    density_stride: int = Field(gt=0)  # also the stride of `head_size`
    heatmap_stride: int | None = Field(default=None, gt=0)  # None: the network has no heatmap
    has_head_size: bool = False


class IntervalCalibration(Settings):
    """Coefficients of the 90% prediction interval: see crowdtally.inference.interval."""

    coefficients: dict[str, float]
    image_count: int = Field(ge=0)
    description: str = ""


class TrainingDataset(Settings):
    name: str
    image_count: int
    terms: str = ""


class Provenance(Settings):
    """How the weights were produced."""

    datasets: list[TrainingDataset] = Field(default_factory=list)
    config: dict[str, Any] = Field(default_factory=dict)
    commit: str | None = None
    hardware: str = ""
    step_count: int = 0
    training_seconds: float | None = None
    parent_models: list[str] = Field(default_factory=list)  # initial weights and teacher


class ModelCard(Settings):
    format_version: int = FORMAT_VERSION  # of the file that was read; `save_model` writes the current version
    name: str
    subject: str = "people"  # plural noun of what is counted
    terms: str = ""
    network: dict[str, Any]  # a crowdtally.networks.config.NetworkConfig
    domain_names: list[str] = Field(default_factory=list)
    layout: OutputLayout
    input: InputPolicy = InputPolicy()
    interval: IntervalCalibration
    quantized: bool = False
    provenance: Provenance = Provenance()
    scores: dict[str, dict[str, float]] = Field(default_factory=dict)  # "dataset split" -> metric -> value
