"""The tables of a scene file."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

import shapely
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from crowdtally.settings import Settings, describe_validation_error

SCENE_VERSION = 1
MAX_POLYGON_COUNT = 500
MAX_VERTEX_COUNT = 2000

# Thresholds in people per square metre. A Fruin preset is the upper bound of that level of service.
DENSITY_PRESETS = {
    "planning": 2.0,
    "unstable": 4.0,
    "dangerous": 5.0,
    "fruin-a": 0.31,
    "fruin-b": 0.43,
    "fruin-c": 0.72,
    "fruin-d": 1.08,
    "fruin-e": 2.15,
}

type Metric = Literal["count", "people_per_m2", "peak_people_per_m2"]
METRICS: tuple[Metric, ...] = ("count", "people_per_m2", "peak_people_per_m2")


def validate_name(name: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise ValueError("must not contain control characters")
    if not 0 < len(name.strip()) <= 100:
        raise ValueError("must have 1 to 100 characters")
    return name.strip()


def reject_duplicate_names(names: Iterable[str], noun: str) -> None:
    for name, use_count in Counter(names).items():
        if use_count > 1:
            raise ValueError(f"{use_count} {noun} are named {name!r}; names must be unique")


def resolve_preset(threshold: Any) -> Any:
    if not isinstance(threshold, str):
        return threshold
    if threshold.lower() not in DENSITY_PRESETS:
        raise ValueError(f"{threshold!r} is neither an unquoted number nor a preset ({', '.join(DENSITY_PRESETS)})")
    return DENSITY_PRESETS[threshold.lower()]


Name = Annotated[str, AfterValidator(validate_name)]
Coordinate = Annotated[float, Field(ge=-1e8, le=1e8)]
Point = tuple[Coordinate, Coordinate]
DensityThreshold = Annotated[PositiveFloat, BeforeValidator(resolve_preset)]


class Alert(Settings):
    """Each threshold in the table is a separate alert; they share the timing."""

    count: PositiveFloat | None = None
    people_per_m2: DensityThreshold | None = None
    peak_people_per_m2: DensityThreshold | None = None
    duration_seconds: float = Field(default=5.0, ge=0)
    clear_ratio: float = Field(default=0.9, gt=0, le=1)  # the alert clears below threshold * clear_ratio
    clear_duration_seconds: float | None = Field(default=None, ge=0)  # None: duration_seconds

    @property
    def thresholds(self) -> dict[Metric, float]:
        return {metric: getattr(self, metric) for metric in METRICS if getattr(self, metric) is not None}

    @model_validator(mode="after")
    def require_threshold(self) -> Self:
        if not self.thresholds:
            raise ValueError(f"needs a threshold: {', '.join(METRICS)}")
        return self


# One table or an array of tables.
Alerts = Annotated[tuple[Alert, ...], BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)]


class IgnoredArea(Settings):
    """A polygon of the image that is excluded from every count."""

    name: Name | None = None
    polygon: tuple[Point, ...] = Field(max_length=MAX_VERTEX_COUNT)

    @field_validator("polygon")
    @classmethod
    def validate_polygon(cls, vertices: tuple[Point, ...]) -> tuple[Point, ...]:
        if len(set(vertices)) < 3:
            raise ValueError(f"needs at least 3 distinct vertices, got {len(set(vertices))}")
        polygon = shapely.Polygon(vertices)
        if polygon.convex_hull.area == 0:
            raise ValueError("the vertices are collinear, so the area is zero")
        if not polygon.is_valid:
            raise ValueError(
                f"the edges cross ({shapely.is_valid_reason(polygon)}); list the vertices in order around the outline"
            )
        return vertices

    @model_validator(mode="wrap")
    @classmethod
    def add_name_to_errors(cls, values: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return handler(values)
        except ValidationError as error:
            if isinstance(values, dict) and "name" in values:
                raise ValueError(f"{values['name']!r}: {describe_validation_error(error)}") from error
            raise


class Zone(IgnoredArea):
    """A named polygon that is measured. With `area_m2` it does not use the ground plane."""

    name: Name
    area_m2: float | None = Field(default=None, ge=0.01)
    alert: Alerts = ()


class Lens(Settings):
    """Intrinsics from a camera calibration, in pixels of `image_size`."""

    focal_length_px: float = Field(ge=10, le=1e6)
    principal_point: Point | None = None  # None: the image centre
    distortion: tuple[float, ...] = Field(default=(), max_length=8)  # OpenCV order: k1, k2, p1, p2, k3, k4, k5, k6


class GroundPlane(Settings):
    image_points: tuple[Point, ...] = Field(min_length=4, max_length=100)
    world_points_m: tuple[Point, ...] = Field(min_length=4, max_length=100)
    camera_height_m: float | None = Field(default=None, gt=0, le=1e5)
    head_height_m: float = Field(default=1.6, ge=0, le=5)
    peak_window_m2: float = Field(default=4.0, ge=1, le=1000)
    check_scale: bool = True  # compare the unit of world_points_m with the heads' sizes

    @model_validator(mode="after")
    def validate_consistency(self) -> Self:
        if len(self.image_points) != len(self.world_points_m):
            raise ValueError(
                f"image_points has {len(self.image_points)} points and world_points_m has {len(self.world_points_m)}"
            )
        if self.camera_height_m is not None and self.camera_height_m <= self.head_height_m:
            raise ValueError(
                f"camera_height_m ({self.camera_height_m:g}) must exceed head_height_m ({self.head_height_m:g})"
            )
        return self


class Scene(Settings):
    """Coordinates are pixels of the upright frame: of `image_size` if it is given."""

    version: PositiveInt = SCENE_VERSION
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    alert: Alerts = ()  # on the count of the whole frame
    lens: Lens | None = None
    ground_plane: GroundPlane | None = None
    zones: tuple[Zone, ...] = Field(default=(), max_length=MAX_POLYGON_COUNT)
    ignored_areas: tuple[IgnoredArea, ...] = Field(default=(), max_length=MAX_POLYGON_COUNT)

    def is_on_ground(self, zone: Zone) -> bool:
        return self.ground_plane is not None and zone.area_m2 is None

    def list_metrics(self, zone: Zone | None) -> tuple[Metric, ...]:
        """Return the metrics that are measured for `zone`, or for the whole frame if it is None."""
        if zone is not None and self.is_on_ground(zone):
            return METRICS
        return METRICS[:1] if zone is None or zone.area_m2 is None else METRICS[:2]

    def list_alerts(self) -> list[tuple[str | None, Alert]]:
        """Return each alert with its zone's name, or None if it is on the whole frame."""
        zone_alerts = [(zone.name, alert) for zone in self.zones for alert in zone.alert]
        return [*((None, alert) for alert in self.alert), *zone_alerts]

    @model_validator(mode="after")
    def validate_consistency(self) -> Self:
        reject_duplicate_names((zone.name for zone in self.zones), "zones")
        if self.lens and not (self.image_size and self.ground_plane):
            raise ValueError("[lens] needs [ground_plane] and image_size, the resolution of the calibration")
        if any(alert.thresholds.keys() - {"count"} for alert in self.alert):
            raise ValueError("the top-level alert takes only count; put a density alert in a zone")
        for zone in self.zones:
            for metric in (metric for alert in zone.alert for metric in alert.thresholds):
                if metric not in self.list_metrics(zone):
                    requirement = "or area_m2" if metric == "people_per_m2" else "and no area_m2"
                    raise ValueError(f"zone {zone.name!r}: an alert on {metric} needs [ground_plane] {requirement}")
        return self
