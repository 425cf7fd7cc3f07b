"""The result of merging views."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image

from crowdtally.arrays import Float32Array
from crowdtally.images.decoding import load_image
from crowdtally.inference.counter import CountFailure
from crowdtally.inference.grids import CellGrid
from crowdtally.inference.result import CountResult
from crowdtally.scenes.coverage import compute_coverage
from crowdtally.survey.views.mosaic import Panel, draw_mosaic
from crowdtally.survey.views.sources import ViewSource


@dataclass(frozen=True, eq=False)
class MergedView:
    """A photo or a keyframe, and the part of it that is counted."""

    source: ViewSource
    result: CountResult  # of the whole view
    region: shapely.Geometry  # where this view alone counts, in its upright pixels; empty if it adds nothing
    group: int  # from 1; views of one group are connected by overlaps

    @property
    def source_path(self) -> Path:
        return self.source.path

    @property
    def timestamp(self) -> float | None:
        return self.source.timestamp

    @property
    def area_share(self) -> float:
        return float(self.region.area / (self.result.width * self.result.height))

    @cached_property
    def count(self) -> float:
        """The density map summed over `region`."""
        return float(self.compute_region_density().sum(dtype=np.float64))

    def compute_region_density(self) -> Float32Array:
        result = self.result
        grid = CellGrid((result.width, result.height), result.density_map.shape, result.cell_size)
        return result.density_map * compute_coverage(self.region, *grid.compute_edges()).astype(np.float32)

    def load_image(self, max_side: int | None = None) -> Image.Image:
        """Return the upright RGB pixels that were counted, shrunk to a longer side of `max_side`."""
        return load_image(self.source.get_image_source(), max_side)

    def to_dict(self) -> dict[str, Any]:
        return {
            "source_path": str(self.source_path),
            "timestamp": self.timestamp,
            "width": self.result.width,
            "height": self.result.height,
            "group": self.group,
            "count": self.count,
            "whole_view_count": self.result.count,
            "area_share": self.area_share,
            "region": shapely.geometry.mapping(shapely.transform(self.region, lambda points: points.round(2))),
        }


def combine_intervals(views: Sequence[MergedView]) -> tuple[float, float]:
    """Add up each view's margins, in proportion to its counted part.

    One model sees one crowd in one light, so the views' errors are taken as fully correlated: none cancels another.
    """
    low = high = 0.0
    for view in views:
        whole_count, (whole_low, whole_high) = view.result.count, view.result.prediction_interval
        share = (view.count + view.area_share) / (whole_count + 1)  # tends to the area's share in an empty view
        low += max(view.count - share * (whole_count - whole_low), 0.0)
        high += view.count + share * (whole_high - whole_count)
    return low, high


def summarize_views(views: Sequence[MergedView]) -> dict[str, Any]:
    return {"count": sum(view.count for view in views), "prediction_interval": list(combine_intervals(views))}


@dataclass(frozen=True, eq=False)
class MergedViews:
    views: tuple[MergedView, ...]  # every readable photo, and the keyframes that count a region, in input order
    warnings: tuple[str, ...]
    failures: tuple[CountFailure, ...]
    panels: tuple[Panel, ...]  # the mosaic's layout

    @property
    def count(self) -> float:
        """The sum over all groups."""
        return sum(view.count for view in self.views)

    @property
    def prediction_interval(self) -> tuple[float, float]:
        return combine_intervals(self.views)

    @property
    def groups(self) -> list[list[MergedView]]:
        groups: dict[int, list[MergedView]] = {}
        for view in self.views:
            groups.setdefault(view.group, []).append(view)
        return [groups[number] for number in sorted(groups)]

    def draw_mosaic(self, *, blur_heads: bool = False) -> Image.Image:
        """Return a picture of the scene that outlines and numbers each view's region. It holds no metadata."""
        return draw_mosaic(self.views, self.panels, blur_heads=blur_heads)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `merge --json` prints."""
        result = self.views[0].result
        return summarize_views(self.views) | {
            "subject": result.card.subject,
            "model": {"name": result.card.name, "hash": result.model_hash},
            "groups": [{"group": views[0].group} | summarize_views(views) for views in self.groups],
            "views": [view.to_dict() for view in self.views],
            "warnings": list(self.warnings),
            "failures": [failure.to_dict() for failure in self.failures],
        }
