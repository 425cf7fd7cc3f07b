"""Divide the scene among the views, so that each spot belongs to exactly one.

Views claim in turn, the best first, and a claim is removed from every view that overlaps it. The first round claims
interiors only, which keeps seams away from the borders, where heads are cut off. The second claims what is left.
"""

import heapq
import math

import shapely

from crowdtally.images.decoding import Size
from crowdtally.survey.views import geometry
from crowdtally.survey.views.geometry import Homography
from crowdtally.survey.views.graph import ViewGraph

BORDER_MARGIN = 0.08  # of each side
MIN_INTERIOR_SHARE = 0.1  # of the frame: a smaller claim would add more seam than it is worth
MIN_REMAINDER_SHARE = 0.004  # less than this is the registration error between repeats
AREA_EXPONENT = 0.25  # a claim of 1/16 of the area needs twice the resolution to go first


class RegionAssigner:
    def __init__(self, graph: ViewGraph) -> None:
        self.graph, self.sizes = graph, [view.size for view in graph.views]
        self.unclaimed = [shapely.box(0, 0, *size) for size in self.sizes]
        self.regions = [shapely.Polygon() for _ in self.sizes]
        self.overlaps: dict[int, dict[int, Homography]] = {}
        self.log_qualities = [
            resolution + math.log(view.quality)
            for resolution, view in zip(graph.compute_log_resolutions(), graph.views, strict=True)
        ]

    def get_claim(self, view: int, margin: float) -> shapely.Geometry:
        return self.unclaimed[view] & shapely.Polygon(geometry.get_corners(self.sizes[view], margin))

    def claim_region(self, view: int, margin: float) -> None:
        claim = self.get_claim(view, margin)
        self.regions[view] |= claim
        self.unclaimed[view] -= shapely.Polygon(geometry.get_corners(self.sizes[view], margin))
        if view not in self.overlaps:
            self.overlaps[view] = self.graph.find_overlapping_views(view, lambda other: self.unclaimed[other].area > 0)
        for other, homography in self.overlaps[view].items():
            if not self.unclaimed[other].is_empty:
                # Bounds beyond the frame leave no hairline along its edges.
                bounds = geometry.get_corners(self.sizes[other], -0.01)[::2].ravel()
                corners = geometry.get_corners(self.sizes[view], margin)
                self.unclaimed[other] -= geometry.project_polygon(homography, corners, bounds)

    def run_round(self, views: list[int], margin: float, min_share: float) -> None:
        """Let `views` claim greedily. A claim only shrinks, so its priority is recomputed when its turn comes."""
        queue = [(-math.inf, view) for view in views]
        while queue:
            _, view = heapq.heappop(queue)
            share = self.get_claim(view, margin).area / math.prod(self.sizes[view])
            if share <= min_share:
                continue
            entry = (-self.log_qualities[view] - AREA_EXPONENT * math.log(share), view)
            if queue and entry > queue[0]:
                heapq.heappush(queue, entry)
            else:
                self.claim_region(view, margin)


def close_gaps(region: shapely.Geometry, size: Size) -> shapely.Geometry:
    """Fill the gaps under a pixel wide that registration errors leave between a view's claims."""
    closed = region.buffer(0.5, join_style="mitre").buffer(-0.5, join_style="mitre")
    return (closed & shapely.box(0, 0, *size)).buffer(0).simplify(1e-6)


def assign_regions(graph: ViewGraph) -> list[shapely.Geometry]:
    """Return the region in which each view alone counts, in its own pixels. A redundant view's is empty."""
    assigner, views = RegionAssigner(graph), list(range(len(graph.views)))
    assigner.run_round(views, BORDER_MARGIN, MIN_INTERIOR_SHARE)
    assigner.run_round(sorted(assigner.overlaps), 0.0, 0.0)
    assigner.run_round(views, 0.0, MIN_REMAINDER_SHARE)
    return [close_gaps(region, size) for region, size in zip(assigner.regions, assigner.sizes, strict=True)]
