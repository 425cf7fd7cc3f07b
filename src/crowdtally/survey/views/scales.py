"""Enlarge the views of a scene as one photo of it would be, so that the count does not depend on how it was framed.

Alone, a view is enlarged because it is narrow or shows the far end of the crowd, and its neighbour is not.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from crowdtally.images.decoding import scale_size
from crowdtally.inference.counter import CrowdCounter
from crowdtally.inference.crowd_search import MAX_ENLARGED_PIXELS
from crowdtally.inference.scale import MIN_SCALE_CHANGE, propose_scale, select_initial_scale
from crowdtally.inference.tiling import Prediction
from crowdtally.models.card import AutoScale
from crowdtally.survey.views import geometry
from crowdtally.survey.views.mosaic import Panel, project_region
from crowdtally.survey.views.view import MergedView

SCALE_TOLERANCE = 0.03
MAX_COUNT_RATIO = 1.3  # a view keeps its own scale if that finds this many times as many heads


def recount_view(view: MergedView, counter: CrowdCounter, scale: float) -> MergedView:
    if math.isclose(scale, view.result.scale, rel_tol=SCALE_TOLERANCE):
        return view
    fixed_counter = copy.copy(counter)
    fixed_counter.scale = scale
    result = fixed_counter.count_image(view.source.get_image_source())
    return replace(view, result=replace(result, image_path=view.result.image_path))


def propose_enlargement(views: Sequence[MergedView], settings: AutoScale) -> float:
    """Return the factor that the heads of all regions together need, at least 1."""
    densities, head_sizes = [], []
    for view in views:
        if view.result.head_size_map is None:
            return 1.0
        densities.append(view.compute_region_density().ravel())
        head_sizes.append(view.result.head_size_map.ravel() * view.result.scale)
    pooled = Prediction(1.0, (1, 1), np.concatenate(densities), np.concatenate(head_sizes), None)
    factor = propose_scale(pooled, settings, is_probe=True)
    return factor if factor >= MIN_SCALE_CHANGE else 1.0


def unify_scales(views: Sequence[MergedView], panel: Panel, counter: CrowdCounter) -> dict[int, MergedView]:
    """Return replacements for views of `panel`. A view that was shrunk for its large heads is left as it is."""
    policy = counter.card.input
    panel = {index: homography for index, homography in panel.items() if not views[index].region.is_empty}
    if counter.scale or len(panel) < 2:
        return {}
    bounds = shapely.total_bounds([project_region(views[index], homography) for index, homography in panel.items()])
    scene_size = (math.ceil(bounds[2] - bounds[0]), math.ceil(bounds[3] - bounds[1]))
    probes = {}
    for index, homography in panel.items():
        view = views[index]
        pixel_size = geometry.compute_local_scales(homography, view.region.centroid.coords[0]).mean()
        scale = max(select_initial_scale(scale_size(scene_size, 1 / pixel_size), policy), 1.0)
        probes[index] = recount_view(view, counter, min(scale, view.result.scale))

    settings = policy.auto_scale
    factor = propose_enlargement(list(probes.values()), settings) if settings else 1.0
    replacements = {}
    for index, view in probes.items():
        result, original = view.result, views[index]
        if settings and factor > 1 and result.scale >= 1:
            max_scale = min(settings.max_scale, math.sqrt(MAX_ENLARGED_PIXELS / (result.width * result.height)))
            scale = min(result.scale * factor, max_scale)
            if scale >= MIN_SCALE_CHANGE * result.scale:
                view = recount_view(original, counter, scale)
        keeps_warnings = set(original.result.warnings) <= set(view.result.warnings)
        if original.count <= MAX_COUNT_RATIO * view.count and keeps_warnings:
            replacements[index] = view
    return replacements
