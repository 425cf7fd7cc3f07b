"""One view of a merged count."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image

from crowdtally.arrays import Float32Array
from crowdtally.images.decoding import load_image
from crowdtally.inference.grids import CellGrid
from crowdtally.inference.result import CountResult
from crowdtally.scenes.coverage import compute_coverage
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
