"""The result of merging views."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from crowdtally.inference.counter import CountFailure
from crowdtally.survey.views.mosaic import Panel, draw_mosaic
from crowdtally.survey.views.view import MergedView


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
