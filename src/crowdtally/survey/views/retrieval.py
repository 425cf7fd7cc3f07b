"""Propose the pairs of views that are worth matching, without comparing all pairs."""

from collections import Counter
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from crowdtally.survey.views.features import ViewFeatures, normalize_descriptors

INDEXED_KEYPOINT_COUNT = 1000  # per view
DIMENSION_COUNT = 32
PCA_SAMPLE_COUNT = 10_000
NEIGHBOR_COUNT = 6
MAX_DISTANCE_RATIO = 0.7  # of a voting neighbour to the furthest one
MIN_VOTE_COUNT = 4
KD_FOREST = {"algorithm": 1, "trees": 4}


class KeypointIndex:
    """Each keypoint votes for the views that hold its approximate nearest neighbours."""

    def __init__(self, views: Sequence[ViewFeatures]) -> None:
        strongest = [view.descriptors[:INDEXED_KEYPOINT_COUNT] for view in views]
        stacked = np.concatenate(strongest)
        sample = normalize_descriptors(stacked[:: len(stacked) // PCA_SAMPLE_COUNT + 1])
        sample -= sample.sum(axis=0) / max(len(sample), 1)
        basis = np.linalg.eigh(sample.T @ sample).eigenvectors[:, -DIMENSION_COUNT:]
        self.descriptors = [normalize_descriptors(descriptors) @ basis for descriptors in strongest]

    def rank_views(self, queries: Sequence[int], references: Sequence[int]) -> Iterator[tuple[int, list[int]]]:
        """Yield each index of `queries` with the indices of `references` that resemble it, the likeliest first."""
        owners = np.repeat(references, [len(self.descriptors[index]) for index in references])
        if len(owners) < NEIGHBOR_COUNT:
            return
        cv2.setRNGSeed(0)
        forest = cv2.flann.Index(np.concatenate([self.descriptors[index] for index in references]), KD_FOREST)  # type: ignore[arg-type]
        for query in queries:
            if len(self.descriptors[query]) == 0:
                continue
            neighbors, squared_distances = forest.knnSearch(
                self.descriptors[query], NEIGHBOR_COUNT, params={"checks": 32}
            )
            # In a spot that many views show, even the furthest neighbour is a true match. Near ones then all vote.
            limits = np.maximum(MAX_DISTANCE_RATIO**2 * squared_distances[:, -1:], 0.01)
            votes = Counter(owners[neighbors[squared_distances <= limits]].tolist())
            yield query, [index for index, count in votes.most_common() if index != query and count >= MIN_VOTE_COUNT]
