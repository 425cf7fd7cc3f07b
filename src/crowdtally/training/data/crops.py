"""Plans the crops of each step: which pixels, which heads, and which photometric changes. No pixel is read here.

A crop is a function of (seed, step, position in the batch) alone. So a resumed run sees the same crops, and so does a
run on any number of processes.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from crowdtally.datasets.sample import Sample
from crowdtally.images.decoding import read_image_size
from crowdtally.training.config import TrainingConfig
from crowdtally.training.data.photometric import draw_photometric_parameters
from crowdtally.training.data.sets import TrainingSet, compute_sampling_weights

MAX_SPACING = 1e4  # pixels; the spacing of a head that has no neighbour
BORDER_MARGIN = 0.15  # offsets are drawn this far (in crop sizes) past the borders and clipped, to cover the borders
CUTMIX_SHARE_RANGE, TEXTURE_SHARE_RANGE = (0.3, 0.8), (0.4, 1.6)  # of a crop's side; from 1, the whole side


class SourceImage(NamedTuple):
    """A training image at its cached size."""

    sample: Sample
    size: tuple[int, int]  # width, height
    base_scale: float  # further enlargement, to train.min_side
    heads: NDArray[np.float32]  # (N, 4): x, y, mean distance to the two nearest heads, size (NaN if unlabelled)
    scale_range: tuple[float, float, float]
    loss_weight: float = 1.0
    sampling_weight: float = 1.0  # relative to the other images


class Patch(NamedTuple):
    """A window of a source image, resized into a rectangle of a crop. Boxes are left, top, width, height."""

    crop_index: int
    image_index: int
    source_box: tuple[int, int, int, int]
    target_box: tuple[int, int, int, int]
    is_flipped: bool
    blur_factor: float  # the window is first shrunk to the target size divided by this


class TexturePatch(NamedTuple):
    """A synthetic texture in a rectangle of a crop."""

    crop_index: int
    seed: int
    target_box: tuple[int, int, int, int]


@dataclass(frozen=True)
class BatchPlan:
    patches: list[Patch | TexturePatch]  # in drawing order
    image_indices: NDArray[np.int64]  # (B,)
    loss_weights: NDArray[np.float32]  # (B,)
    valid_sizes: NDArray[np.int64]  # (B, 2): width and height of the part that is not padding
    photometric: NDArray[np.float32]  # (B, photometric.PARAMETER_COUNT)
    heads: NDArray[np.float32]  # (N, 4) as SourceImage.heads, in crop pixels, grouped by crop
    head_counts: list[int]


def prepare_source_image(sample: Sample, config: TrainingConfig) -> SourceImage:
    original_size = np.array(read_image_size(sample.image_path))
    size = np.maximum(1, np.round(original_size * min(1, config.train.max_side / original_size.max()))).astype(int)
    is_finite = np.isfinite(sample.points).all(1)
    # Benchmarks count heads that are labelled just outside the image, so those move to the border.
    points = np.clip(sample.points[is_finite] * size / original_size, 0, size - 0.01)
    distances = KDTree(points).query(points, k=[2, 3])[0]
    spacings = np.minimum(np.where(np.isinf(distances), distances[:, :1], distances).mean(1), MAX_SPACING)
    sizes = np.full(len(is_finite), np.nan) if sample.head_sizes is None else sample.head_sizes
    return SourceImage(
        sample,
        (int(size[0]), int(size[1])),
        max(1.0, config.train.min_side / size.min()),
        np.column_stack([points, spacings, sizes[is_finite] * size[0] / original_size[0]]).astype(np.float32),
        config.augmentation.scale_range,
    )


def prepare_source_images(training_sets: list[TrainingSet], config: TrainingConfig) -> list[SourceImage]:
    """Return the training images of all datasets, each with its dataset's scale range and weights."""
    shares = compute_sampling_weights(training_sets, config.train.sampling)
    return [
        prepare_source_image(sample, config)._replace(
            scale_range=entry.config.scale_range or config.augmentation.scale_range,
            loss_weight=entry.config.loss_weight,
            sampling_weight=share / len(entry.train_samples),
        )
        for entry, share in zip(training_sets, shares, strict=True)
        for sample in entry.train_samples
    ]


@lru_cache(maxsize=2)
def draw_epoch_quantiles(seed: int, epoch: int, image_count: int) -> NDArray[np.float64]:
    """Return evenly spaced values in [0, 1), shuffled. With equal sampling weights, they select each image once."""
    random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[epoch]))
    return (random.permutation(image_count) + random.random()) / image_count


class CropPlanner:
    """`planner[step]` is the plan of this process's share of the step's batch."""

    def __init__(self, images: list[SourceImage], config: TrainingConfig, rank: int = 0, world_size: int = 1):
        self.images, self.config = images, config
        self.positions = range(rank, config.train.batch_size, world_size)
        self.cumulative_weights = np.cumsum([image.sampling_weight for image in images])

    def select_image(self, random: np.random.Generator, draw_index: int | None = None) -> int:
        """Return an image index. With train.shuffle_epochs, `draw_index` is the position in the sequence of epochs."""
        quantile = random.random()
        if self.config.train.shuffle_epochs and draw_index is not None:
            epoch, position = divmod(draw_index, len(self.images))
            quantile = draw_epoch_quantiles(self.config.train.seed, epoch, len(self.images))[position]
        return int(self.cumulative_weights.searchsorted(quantile * self.cumulative_weights[-1]))

    def plan_patch(
        self,
        random: np.random.Generator,
        crop_index: int,
        image_index: int,
        box: tuple[int, int, int, int],
        may_overhang: bool,
    ) -> tuple[Patch, NDArray[np.float32]]:
        """Fill `box` of a crop, from its top left, with a random window. Return the patch and its heads."""
        augmentation, image = self.config.augmentation, self.images[image_index]
        low, mode, high = np.log(image.scale_range)
        log_scale = random.triangular(low, mode, high) if low < high else low
        scales = image.base_scale * np.exp(log_scale + random.uniform(-0.5, 0.5, 2) * augmentation.aspect_ratio)
        image_size, extent = np.array(image.size), np.array(box[2:]) / scales
        slack = np.maximum(0, image_size - extent * (0.6 if may_overhang else 1))
        offset = random.uniform(-BORDER_MARGIN * extent, slack + BORDER_MARGIN * extent).clip(0, slack).astype(int)
        source_size = np.minimum(extent.round(), image_size - offset).clip(1).astype(int)
        is_filled = source_size == extent.round()
        target_size = np.where(is_filled, box[2:], (source_size * scales).round().clip(1, box[2:])).astype(int)

        positions = image.heads[:, :2] - offset.astype(np.float32)
        is_inside = ((positions >= 0) & (positions < source_size)).all(1)
        heads, scales = image.heads[is_inside], target_size / source_size
        heads[:, :2] = positions[is_inside] * scales
        heads[:, 2:] *= np.sqrt(scales.prod())
        is_flipped = bool(random.random() < augmentation.flip_probability)
        if is_flipped:
            heads[:, 0] = target_size[0] - heads[:, 0]
        heads[:, :2] += box[:2]
        blur_factor = random.uniform(1.3, 3.0) if random.random() < augmentation.blur_probability else 1.0
        source_box = (*offset.tolist(), *source_size.tolist())
        target_box = (*box[:2], int(target_size[0]), int(target_size[1]))
        return Patch(crop_index, image_index, source_box, target_box, is_flipped, blur_factor), heads

    def plan_crop(
        self, random: np.random.Generator, crop_index: int, draw_index: int
    ) -> tuple[Patch, Patch | TexturePatch | None, NDArray[np.float32]]:
        """Return the crop's base patch, the patch that is pasted over a part of it, and the heads that are visible."""
        (height, width), augmentation = self.config.train.crop_size, self.config.augmentation
        may_overhang = random.random() < augmentation.overhang_probability
        image_index = self.select_image(random, draw_index)
        patch, heads = self.plan_patch(random, crop_index, image_index, (0, 0, width, height), may_overhang)
        draw = random.random()
        if draw >= augmentation.cutmix_probability + augmentation.texture_probability:
            return patch, None, heads
        is_texture, valid_size = draw >= augmentation.cutmix_probability, np.array(patch.target_box[2:])
        shares = random.uniform(*(TEXTURE_SHARE_RANGE if is_texture else CUTMIX_SHARE_RANGE), 2).clip(max=1)
        size = np.ceil(valid_size * shares).astype(int)
        offset = random.integers(0, 2, 2) * (valid_size - size)  # a corner, which cuts fewer heads than the middle
        box = (*offset.tolist(), *size.tolist())
        pasted, pasted_heads = (
            (TexturePatch(crop_index, int(random.integers(2**32)), box), heads[:0])
            if is_texture
            else self.plan_patch(random, crop_index, self.select_image(random), box, False)
        )
        is_covered = ((heads[:, :2] >= offset) & (heads[:, :2] < offset + pasted.target_box[2:])).all(1)
        return patch, pasted, np.concatenate([heads[~is_covered], pasted_heads])

    def __getitem__(self, step: int) -> BatchPlan:
        randoms = [np.random.default_rng([self.config.train.seed, step, position]) for position in self.positions]
        crops = [
            self.plan_crop(random, crop_index, step * self.config.train.batch_size + self.positions[crop_index])
            for crop_index, random in enumerate(randoms)
        ]
        base_patches, pasted_patches, crop_heads = zip(*crops, strict=True)
        return BatchPlan(
            patches=[*base_patches, *filter(None, pasted_patches)],
            image_indices=np.array([patch.image_index for patch in base_patches]),
            loss_weights=np.array([self.images[patch.image_index].loss_weight for patch in base_patches], np.float32),
            valid_sizes=np.array([patch.target_box[2:] for patch in base_patches]),
            photometric=np.stack([draw_photometric_parameters(random, self.config.augmentation) for random in randoms]),
            heads=np.concatenate(crop_heads),
            head_counts=[len(heads) for heads in crop_heads],
        )
