"""The graph of registered views. Relations are pairwise, so no plane has to hold all views."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice

import numpy as np

from crowdtally.survey.views import geometry
from crowdtally.survey.views.features import ViewFeatures
from crowdtally.survey.views.geometry import Homography
from crowdtally.survey.views.matching import MIN_AGREEMENT, compare_views, match_views
from crowdtally.survey.views.retrieval import KeypointIndex

type Pair = tuple[int, int]  # view indices, ascending

CANDIDATE_COUNT = 4  # full matches per view and round of retrieval
GROUP_ROUND_COUNT = 3
MAX_EXHAUSTIVE_PAIR_COUNT = 100
MAX_DETAILED_PAIR_COUNT = 12
DETAIL = 4
MAX_DETOUR_LENGTH = 12  # consecutive views that do not overlap the origin, on a path to one that does
MIN_REMATCHED_PATH_LENGTH = 3
MIN_REMATCHED_SHARE = 0.15


def sort_pair(first: int, second: int) -> Pair:
    return min(first, second), max(first, second)


class ViewGraph:
    def __init__(self, views: Sequence[ViewFeatures]) -> None:
        self.views = views
        self.links: list[dict[int, Homography]] = [{} for _ in views]  # [source][target]
        self.matched_pairs: set[Pair] = set()
        self.suspect_pairs: set[Pair] = set()  # keypoints match, and the pixels do not confirm it
        self.unconfirmed_pairs: set[Pair] = set()  # related through other frames alone

    def add_link(self, source: int, target: int, homography: Homography) -> None:
        self.links[source][target] = homography
        self.links[target][source] = geometry.invert_homography(homography)

    def match_pair(self, first: int, second: int) -> bool:
        """Match two views unless that was tried before, and return whether they are linked."""
        if (pair := sort_pair(first, second)) not in self.matched_pairs:
            self.matched_pairs.add(pair)
            match = match_views(self.views[pair[0]], self.views[pair[1]])
            if match.homography is not None:
                self.add_link(*pair, match.homography)
            elif match.is_suspect:
                self.suspect_pairs.add(pair)
        return second in self.links[first]

    def check_relation(self, source: int, target: int, homography: Homography) -> None:
        """Record a relation that is used without a match, if the pixels do not confirm it."""
        if compare_views(self.views[source], self.views[target], homography).share < MIN_AGREEMENT:
            self.unconfirmed_pairs.add(sort_pair(source, target))

    def walk_links(self, origin: int, is_passable: Callable[[int], bool] = lambda _: True) -> Iterator[Pair]:
        """Yield (parent, child) breadth first. The walk continues from a child if `is_passable(child)`."""
        queue, visited = deque([origin]), {origin}
        while queue:
            parent = queue.popleft()
            for child in list(self.links[parent]):
                if child not in visited:
                    visited.add(child)
                    yield parent, child
                    if is_passable(child):
                        queue.append(child)

    def label_groups(self) -> list[int]:
        """Return each view's connected component, numbered from 0 in input order."""
        labels, group_count = [-1] * len(self.views), 0
        for origin in range(len(labels)):
            if labels[origin] < 0:
                for index in (origin, *(child for _, child in self.walk_links(origin))):
                    labels[index] = group_count
                group_count += 1
        return labels

    def list_separated_pairs(self, max_pair_count: int) -> list[Pair]:
        """Return the pairs of views in different groups, or none if there are more than `max_pair_count`."""
        labels = self.label_groups()
        if math.comb(len(labels), 2) - sum(math.comb(size, 2) for size in np.bincount(labels)) > max_pair_count:
            return []
        if max(labels) == 0:
            return []
        return [pair for pair in combinations(range(len(labels)), 2) if labels[pair[0]] != labels[pair[1]]]

    def is_near(self, first: int, second: int) -> bool:
        return second in self.links[first] or not self.links[first].keys().isdisjoint(self.links[second])

    def match_candidates(self, index: KeypointIndex, queries: Sequence[int], references: Sequence[int]) -> None:
        for query, ranking in index.rank_views(queries, references):
            for candidate in islice((view for view in ranking if not self.is_near(query, view)), CANDIDATE_COUNT):
                self.match_pair(query, candidate)

    def register_views(self) -> None:
        """Link overlapping views, with a number of full matches that is linear in the number of views."""
        indices = range(len(self.views))
        for view in indices[1:]:
            self.match_pair(view - 1, view)
        if len(indices) < 3:
            return
        index = KeypointIndex(self.views)
        self.match_candidates(index, indices, indices)
        # A view's own group can take all its votes, so each round splits the groups and searches the other half.
        for round_index in range(GROUP_ROUND_COUNT):
            labels = self.label_groups()
            if max(labels) == 0:
                return
            bit = 1 << round_index % max(labels).bit_length()
            halves = ([view for view in indices if labels[view] & bit == value] for value in (0, bit))
            self.match_candidates(index, *sorted(halves, key=len))
        for pair in self.list_separated_pairs(MAX_EXHAUSTIVE_PAIR_COUNT):
            self.match_pair(*pair)

    def join_groups(self, extract_features: Callable[[int, int], ViewFeatures]) -> None:
        """Match a few separated views again in more detail, which finds a close-up within a wide view.

        `extract_features` takes a view's index and the detail.
        """
        for pair in self.list_separated_pairs(MAX_DETAILED_PAIR_COUNT):
            for detailed, other in (pair, pair[::-1]):
                labels = self.label_groups()
                if labels[detailed] != labels[other]:
                    match = match_views(self.views[other], extract_features(detailed, DETAIL))
                    if match.homography is not None:
                        self.add_link(other, detailed, match.homography)

    def find_overlapping_views(self, origin: int, is_relevant: Callable[[int], bool]) -> dict[int, Homography]:
        """Return the homography from `origin` to each view that it overlaps, linked or not.

        Errors accumulate along a path, so a distant view that `is_relevant` is matched directly.
        """
        origin_size = self.views[origin].size
        homographies, path_lengths, detour_lengths = {origin: np.eye(3)}, {origin: 0}, {origin: 0}
        for parent, child in self.walk_links(origin, lambda view: detour_lengths[view] <= MAX_DETOUR_LENGTH):
            homography, size = self.links[parent][child] @ homographies[parent], self.views[child].size
            is_finite = np.linalg.cond(homography) < 1e15
            area = geometry.find_overlap(homography, origin_size, size).area if is_finite else 0.0
            path_lengths[child] = path_lengths[parent] + 1
            detour_lengths[child] = 0 if area else detour_lengths[parent] + 1
            is_distant = path_lengths[child] >= MIN_REMATCHED_PATH_LENGTH
            if is_distant and area >= MIN_REMATCHED_SHARE * math.prod(origin_size) and is_relevant(child):
                if self.match_pair(origin, child):
                    homography, path_lengths[child] = self.links[origin][child], 1
                else:
                    self.check_relation(origin, child, homography)
            homographies[child] = homography
        return {view: homographies[view] for view in homographies if view != origin and detour_lengths[view] == 0}

    def compute_log_resolutions(self) -> list[float]:
        """Return the logarithm of each view's pixels per unit of the scene, relative to its group's first view."""
        resolutions: dict[int, float] = {}
        for origin in range(len(self.views)):
            if origin in resolutions:
                continue
            resolutions[origin] = 0.0
            for parent, child in self.walk_links(origin):
                homography = self.links[parent][child]
                overlap = geometry.find_overlap(homography, self.views[parent].size, self.views[child].size)
                target_area = geometry.project_frame(homography, self.views[parent].size, self.views[child].size).area
                area_ratio = target_area / overlap.area if overlap.area and target_area else 1.0
                resolutions[child] = resolutions[parent] + math.log(area_ratio) / 2
        return [resolutions[view] for view in range(len(self.views))]
