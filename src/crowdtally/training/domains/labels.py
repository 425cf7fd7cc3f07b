"""The Domain-guided Virtual Classifier's labels and losses (MDKNet, sections III-C and III-D).

M is the number of core classes. V is M, plus one virtual class per pair of core classes if they are enabled.
"""

import math
from collections.abc import Callable
from itertools import combinations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from crowdtally.training.domains.classes import compute_density_levels
from crowdtally.training.domains.config import DomainConfig

type ReduceSum = Callable[[Tensor], Tensor]  # sums a tensor over all processes

# Predictions are summed in fixed point, so the sum does not depend on the process count or on when it is synchronized.
FIXED_POINT_SCALE = 2**24
MAX_CROP_COUNT = 2**14 - 1  # for the range of the density levels, a larger count is clamped to this


def build_correction_matrices(core_class_count: int) -> Tensor:
    """Return algorithm 1 as (M, V, V) matrices: `prediction @ matrices[t]` corrects an image of core class t."""
    pairs = list(combinations(range(core_class_count), 2))  # eq. 5: the virtual classes follow the core classes
    matrices = torch.eye(core_class_count + len(pairs)).repeat(core_class_count, 1, 1)
    for pair_index, (s, t) in enumerate(pairs, start=core_class_count):
        matrices[t, s, pair_index] = matrices[s, t, pair_index] = 1  # v*[s<->t] = v[s<->t] + v[s<->s]
    return matrices


def fuse_labels(initial_labels: Tensor, mean_predictions: Tensor, alpha: float, normalization: str) -> Tensor:
    """Return the next window's labels, (images, V): lines 13 and 14 of algorithm 2."""
    fused = (1 - alpha) * initial_labels + alpha * mean_predictions
    return fused.softmax(dim=1) if normalization == "softmax" else fused / fused.sum(dim=1, keepdim=True)


class DomainSupervisor(nn.Module):
    """The label of every training image, and the classifier's loss against it.

    Each process has a replica. Call `update_labels` after every step, and `synchronize` before `state_dict`.
    """

    image_classes: Tensor  # (images,): the core class
    labels: Tensor  # (images, V): v_k
    local_sums: Tensor  # (images, V + 1): this process's unsynchronized corrected predictions, then their number
    window_sums: Tensor  # the same, of all processes, since the window opened
    local_histogram: Tensor  # this process's unsynchronized crop counts
    crop_count_range: Tensor  # the minimum and maximum crop count of all processes so far
    correction_matrices: Tensor
    is_rare_class: Tensor

    def __init__(self, config: DomainConfig, image_classes: Tensor, core_class_count: int, epoch_count: float) -> None:
        super().__init__()
        self.config = config
        self.core_class_count = core_class_count
        self.epoch_count = epoch_count
        self.window_index = 0 if config.kappa == 0 else -1  # -1 before kappa
        self.has_crop_labels = config.classes == "density" and not config.virtual
        self.logit_count = config.get_logit_count(core_class_count)
        self.register_buffer("image_classes", image_classes.clone())
        self.register_buffer("labels", F.one_hot(image_classes, self.logit_count).float())
        if config.virtual:
            for name in ("local_sums", "window_sums"):
                self.register_buffer(name, torch.zeros(len(image_classes), self.logit_count + 1, dtype=torch.int64))
            self.register_buffer("correction_matrices", build_correction_matrices(core_class_count), persistent=False)
        if self.has_crop_labels:
            self.register_buffer("local_histogram", torch.zeros(MAX_CROP_COUNT + 1, dtype=torch.int64))
            self.register_buffer("crop_count_range", torch.tensor([MAX_CROP_COUNT, 0]))
        class_sizes = image_classes.bincount(minlength=core_class_count)
        self.register_buffer("is_rare_class", class_sizes * core_class_count <= len(image_classes), persistent=False)

    def compute_loss(
        self, domain_logits: Tensor, rare_logits: Tensor | None, image_indices: Tensor, crop_counts: Tensor
    ) -> Tensor:
        """Return lambda x L_cls (eq. 4 and 7) for logits (B, V), and accumulate the corrected predictions.

        `rare_logits` are those of ResLT's second copy of phi. The result already includes `config.loss_weight`.
        """
        classes, labels = self.image_classes[image_indices], self.labels[image_indices]
        if self.has_crop_labels:
            classes = self.classify_crops(crop_counts, classes)
            labels = torch.zeros_like(labels).scatter_(1, classes[:, None], 1.0)
        logits = domain_logits.float()
        losses = self.compute_cross_entropy(logits, labels)
        if rare_logits is not None:
            losses = losses + self.is_rare_class[classes] * self.compute_cross_entropy(rare_logits.float(), labels)
            logits = logits + rare_logits.float()
        if self.config.virtual and self.window_index >= 0:
            self.accumulate_predictions(logits.detach().softmax(dim=1), image_indices)
        return self.config.loss_weight * losses.mean()

    def compute_cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return each image's term of eq. 3, or of eq. 6 with virtual classes."""
        log_probabilities = logits.log_softmax(dim=1)
        terms = -labels * log_probabilities
        if self.config.focal_gamma:  # the clamp keeps the gradient finite for focal_gamma < 1
            terms = terms * (1 - log_probabilities.exp()).clamp(min=1e-6) ** self.config.focal_gamma
        return terms.mean(dim=1) if self.config.virtual else terms.sum(dim=1)

    def classify_crops(self, crop_counts: Tensor, image_classes: Tensor) -> Tensor:
        """Return each crop's density level within the count range of earlier steps; `image_classes` at step 0."""
        counts = crop_counts.round().long().clamp(0, MAX_CROP_COUNT)
        self.local_histogram.index_add_(0, counts, torch.ones_like(counts))
        minimum, maximum = self.crop_count_range
        levels = compute_density_levels(counts, minimum, maximum, self.core_class_count)
        return torch.where(maximum > minimum, levels, image_classes)

    def accumulate_predictions(self, predictions: Tensor, image_indices: Tensor) -> None:
        matrices = self.correction_matrices[self.image_classes[image_indices]]
        corrected = (predictions[:, :, None] * matrices).sum(dim=1)  # algorithm 1; not a matmul, which autocast rounds
        rows = F.pad((corrected * FIXED_POINT_SCALE).round().long(), (0, 1), value=1)
        self.local_sums.index_add_(0, image_indices, rows)  # algorithm 2, line 10

    def synchronize(self, reduce_sum: ReduceSum) -> None:
        """Merge the accumulators of all processes, after which any process's state_dict is complete."""
        if self.config.virtual:
            self.window_sums += reduce_sum(self.local_sums)
            self.local_sums.zero_()
        if self.has_crop_labels:
            is_observed = reduce_sum(self.local_histogram) > 0
            counts = torch.arange(MAX_CROP_COUNT + 1, device=is_observed.device)
            minimum, maximum = self.crop_count_range
            self.crop_count_range = torch.stack(
                [
                    counts.where(is_observed, minimum).min().minimum(minimum),
                    (counts * is_observed).max().maximum(maximum),
                ]
            )
            self.local_histogram.zero_()

    def update_labels(self, progress: float, reduce_sum: ReduceSum) -> None:
        """Close the open window if `progress`, the completed fraction of the run, has passed its end (algorithm 2)."""
        config = self.config
        if self.has_crop_labels:
            self.synchronize(reduce_sum)
        window_length = max(config.tau, 1 / self.epoch_count)
        window_index = math.floor((progress - config.kappa) / window_length + 1e-9)  # line 4
        if not config.virtual or window_index <= self.window_index:
            return
        self.window_index = window_index
        self.synchronize(reduce_sum)
        sums, visit_counts = self.window_sums.split([self.logit_count, 1], dim=1)
        if math.isinf(self.epoch_count) and visit_counts.sum() < len(visit_counts):
            return  # a time-budgeted run has no epoch count: its window is extended until it contains an epoch of crops
        mean_predictions = sums / (visit_counts.clamp(min=1) * FIXED_POINT_SCALE)  # line 12
        alpha = config.max_alpha * (min(progress, 1) - config.kappa) / (1 - config.kappa)
        initial_labels = F.one_hot(self.image_classes, self.logit_count).float()
        fused_labels = fuse_labels(initial_labels, mean_predictions, alpha, config.normalization)
        self.labels = torch.where(visit_counts > 0, fused_labels, self.labels)
        self.window_sums.zero_()

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.window_index)  # not a buffer: reading one at each step would block on the GPU

    def set_extra_state(self, state: Tensor) -> None:
        self.window_index = int(state)
