"""One count from overlapping photos and moving video."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

from crowdtally.concurrency import map_concurrently
from crowdtally.errors import CrowdtallyError, UsageError, require_extra
from crowdtally.inference.counter import CountFailure, CrowdCounter
from crowdtally.survey.progress import ProgressTracker, ignore_progress
from crowdtally.survey.views.outputs import find_input_paths

if TYPE_CHECKING:
    from crowdtally.survey.views.graph import Pair, ViewGraph
    from crowdtally.survey.views.result import MergedViews
    from crowdtally.survey.views.sources import InputFile, InputView
    from crowdtally.survey.views.view import MergedView

MAX_READER_COUNT = 4  # each needs about 150 MB to detect keypoints
MAX_NAMED_COUNT = 3  # views or pairs in one warning


def join_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - MAX_NAMED_COUNT
    return "; ".join(names[:MAX_NAMED_COUNT]) + (f"; and {omitted_count:,} more" if omitted_count > 0 else "")


def list_warnings(graph: ViewGraph, inputs: Sequence[InputView], views: Sequence[MergedView]) -> Iterator[str]:
    def name_pairs(pairs: Iterable[Pair]) -> str:
        return join_names([" and ".join(inputs[index].source.name for index in pair) for pair in sorted(pairs)])

    labels = graph.label_groups()
    if max(labels) > 0:
        yield (
            f"The views form {max(labels) + 1:,} separate groups, between which no overlap was found. The total is the "
            "sum of the groups: it holds only if they show different people. Anyone in two groups is counted twice."
        )
    if pairs := [pair for pair in graph.suspect_pairs if labels[pair[0]] != labels[pair[1]]]:
        yield (
            "These views share details but could not be registered. Unless the details are a watermark or a repeated "
            f"pattern, they overlap and the total is too high: {name_pairs(pairs)}."
        )
    if graph.unconfirmed_pairs:
        yield (
            "These views are merged by the camera's path alone, and their overlap looks different. If the scene "
            f"changed between them, the total is unreliable: {name_pairs(graph.unconfirmed_pairs)}."
        )
    counted_views = [view for view in views if not view.region.is_empty]
    for warning in dict.fromkeys(warning for view in counted_views for warning in view.result.warnings):
        names = [view.source.name for view in counted_views if warning in view.result.warnings]
        yield f"{join_names(names)}: {warning}"


def read_input_files(
    paths: Sequence[str | os.PathLike[str]], worker_count: int, track_progress: ProgressTracker
) -> Iterator[InputFile]:
    from crowdtally.survey.views.sources import MAX_VIEW_COUNT, read_input_file

    limit_error = UsageError(f"the inputs exceed the limit of {MAX_VIEW_COUNT:,} photos and keyframes")
    file_paths = list(islice(find_input_paths(paths), MAX_VIEW_COUNT + 1))
    if not file_paths:
        raise CrowdtallyError(f"{', '.join(map(str, paths)) or 'paths'}: no images found")
    if len(file_paths) > MAX_VIEW_COUNT:
        raise limit_error
    frame_tracker = track_progress if len(file_paths) == 1 else ignore_progress
    files = map_concurrently(lambda path, _: read_input_file(path, frame_tracker), file_paths, worker_count)
    view_count = 0
    for file in track_progress(files, "reading", len(file_paths)):
        if (view_count := view_count + len(file.views)) > MAX_VIEW_COUNT:
            raise limit_error
        yield file


def build_graph(inputs: Sequence[InputView]) -> ViewGraph:
    from crowdtally.survey.views.graph import ViewGraph

    graph = ViewGraph([view.features for view in inputs])
    for index, view in enumerate(inputs):
        if view.tracked_homography is not None and not graph.match_pair(index, index - 1):
            graph.add_link(index, index - 1, view.tracked_homography)
            graph.check_relation(index, index - 1, view.tracked_homography)
    graph.register_views()
    graph.join_groups(lru_cache(maxsize=16)(lambda index, detail: inputs[index].source.extract_features(detail)))
    return graph


def merge_views(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    counter: CrowdCounter | None = None,
    *,
    return_errors: bool = False,
    track_progress: ProgressTracker = ignore_progress,
) -> MergedViews:
    """Count every spot that `paths` show once. They are photos, directories of photos, and video files.

    An unreadable file raises a CrowdtallyError. With `return_errors` it is listed in `failures` instead, unless no
    file can be read. `track_progress(items, description, total)` wraps each long loop.
    """
    require_extra("merge", "merging views")
    from crowdtally.survey.views.mosaic import arrange_panels
    from crowdtally.survey.views.ownership import assign_regions
    from crowdtally.survey.views.result import MergedViews
    from crowdtally.survey.views.scales import unify_scales
    from crowdtally.survey.views.view import MergedView

    counter = counter or CrowdCounter()
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    inputs: list[InputView] = []
    failures, warnings = [], []
    for file in read_input_files(paths, min(counter.runtime.worker_count, MAX_READER_COUNT), track_progress):
        if file.error and not return_errors:
            raise file.error
        if file.error:
            failures.append(CountFailure(str(file.path), file.error))
        inputs += file.views
        warnings += file.warnings
    if not inputs:
        raise CrowdtallyError(join_names([str(failure.error) for failure in failures]))

    graph = build_graph(inputs)
    regions, labels = assign_regions(graph), graph.label_groups()
    indices = [index for index, view in enumerate(inputs) if view.source.timestamp is None or regions[index].area]
    results = counter.count_images(inputs[index].source.get_image_source() for index in indices)
    views = []
    for index, result in zip(indices, track_progress(results, "counting", len(indices)), strict=True):
        source = inputs[index].source
        views.append(
            MergedView(source, replace(result, image_path=str(source.path)), regions[index], labels[index] + 1)
        )
    panels = arrange_panels(graph, indices)
    for panel in panels:
        for index, view in unify_scales(views, panel, counter).items():
            views[index] = view
    warnings += list_warnings(graph, inputs, views)
    return MergedViews(tuple(views), tuple(warnings), tuple(failures), panels)
