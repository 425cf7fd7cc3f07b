"""Renders a batch plan into pixels and targets, on the training device."""

import itertools
import os
from collections import ChainMap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader

from crowdtally.images.decoding import load_image
from crowdtally.models.card import OutputLayout
from crowdtally.networks.network import PIXEL_MEAN
from crowdtally.training.data.crops import BatchPlan, CropPlanner, Patch
from crowdtally.training.data.photometric import apply_photometric
from crowdtally.training.data.targets import Targets, build_targets
from crowdtally.training.data.textures import draw_texture

GPU_PLANNING_WORKERS = 2  # a GPU step is bound by kernel launches, so its process does not also plan crops
ASSUMED_HOST_MEMORY = 8 * 2**30  # where the platform does not report it


class Batch(NamedTuple):
    images: Tensor  # (B, 3, H, W), channels last, 0 to 255
    targets: Targets
    points: list[Tensor]  # per crop: (N, 2)
    image_indices: Tensor
    loss_weights: Tensor


def get_memory_size(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else ASSUMED_HOST_MEMORY


def resize_pixels(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    if pixels.shape[2:] == size:
        return pixels
    return F.interpolate(pixels, size, mode="bilinear", antialias=size[0] < pixels.shape[2])


class BatchSource:
    """Keeps as many decoded images as fit on the device, and decodes the others when a batch needs them."""

    def __init__(self, planner: CropPlanner, layout: OutputLayout, device: torch.device) -> None:
        self.planner, self.layout, self.device, self.config = planner, layout, device, planner.config
        self.padding_color = torch.tensor(PIXEL_MEAN, device=device).round()
        cache_size = self.config.runtime.image_cache_share * get_memory_size(device)
        if device.type == "cpu":
            cache_size /= self.config.runtime.process_count
        cached_count = int((np.cumsum([3 * np.prod(image.size) for image in planner.images]) <= cache_size).sum())
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            self.cache = dict(enumerate(pool.map(self.decode_image, range(cached_count))))

    def decode_image(self, image_index: int) -> Tensor:
        """Return the image as uint8 (1, 3, H, W), channels last."""
        source = self.planner.images[image_index]
        pixels = np.array(load_image(source.sample.image_path, max(source.size)).resize(source.size))
        return torch.from_numpy(pixels).to(self.device)[None].permute(0, 3, 1, 2)

    def render_patch(self, patch: Patch, source: Tensor) -> Tensor:
        """Return the pixels (H, W, 3) of the patch's target box."""
        left, top, width, height = patch.source_box
        pixels = source[:, :, top : top + height, left : left + width]
        # Only the CPU has uint8 resize kernels, and there they are several times faster than float32.
        pixels = pixels.contiguous(memory_format=torch.channels_last) if pixels.is_cpu else pixels.float()
        width, height = patch.target_box[2:]
        if patch.blur_factor > 1:
            pixels = resize_pixels(pixels, (int(height / patch.blur_factor) + 1, int(width / patch.blur_factor) + 1))
        pixels = resize_pixels(pixels, (height, width))[0].permute(1, 2, 0)
        return pixels.flip(1) if patch.is_flipped else pixels

    def render_images(self, plan: BatchPlan) -> Tensor:
        """Return the crops (B, H, W, 3) before the photometric changes."""
        image_indices = {patch.image_index for patch in plan.patches if isinstance(patch, Patch)}
        uncached_indices = [index for index in image_indices if index not in self.cache]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            decoded = dict(zip(uncached_indices, pool.map(self.decode_image, uncached_indices), strict=True))
        sources = ChainMap(decoded, self.cache)
        images = torch.zeros(len(plan.head_counts), *self.config.train.crop_size, 3, device=self.device)
        for patch in plan.patches:
            left, top, width, height = patch.target_box
            images[patch.crop_index, top : top + height, left : left + width] = (
                self.render_patch(patch, sources[patch.image_index])
                if isinstance(patch, Patch)
                else draw_texture(patch.seed, height, width, self.device)
            )
        return images

    def upload_array(self, array: NDArray[Any]) -> Tensor:
        """Copy `array` to the device without waiting for the kernels that are queued there."""
        tensor = torch.from_numpy(array)
        return (tensor.pin_memory() if self.device.type == "cuda" else tensor).to(self.device, non_blocking=True)

    def render_batch(self, plan: BatchPlan) -> Batch:
        height, width = crop_size = self.config.train.crop_size
        images = apply_photometric(self.render_images(plan), plan.photometric, self.upload_array(plan.photometric))
        for index, (valid_width, valid_height) in enumerate(plan.valid_sizes.tolist()):
            if valid_height < height:
                images[index, valid_height:] = self.padding_color
            if valid_width < width:
                images[index, :, valid_width:] = self.padding_color

        heads = self.upload_array(plan.heads)
        crop_indices = self.upload_array(np.repeat(np.arange(len(images)), plan.head_counts))
        shape = (len(images), *crop_size)
        return Batch(
            images.permute(0, 3, 1, 2),
            build_targets(heads, crop_indices, shape, self.layout, self.config.loss.density_target),
            list(heads[:, :2].split(plan.head_counts)),
            self.upload_array(plan.image_indices),
            self.upload_array(plan.loss_weights),
        )

    def iterate_batches(self, first_step: int) -> Iterator[Batch]:
        worker_count = GPU_PLANNING_WORKERS if self.device.type == "cuda" else 0
        plans: DataLoader[BatchPlan] = DataLoader(
            self.planner,  # type: ignore[arg-type]
            batch_size=None,
            sampler=itertools.count(first_step),
            num_workers=worker_count,
        )
        return map(self.render_batch, plans)
