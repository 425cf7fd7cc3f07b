"""Changes to the base network and to the labels, before the first training step."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from crowdtally.datasets.sample import Sample
from crowdtally.export.calibration import select_samples
from crowdtally.finetuning.baseline import Baseline
from crowdtally.images.decoding import load_image, read_image_size, scale_size
from crowdtally.inference.result import CountResult
from crowdtally.networks.network import CrowdNetwork
from crowdtally.runtimes.protocol import pad_tile
from crowdtally.training.initialization import freeze_modules

MODULATION_IMAGE_COUNT = 8
MAX_MODULATION_SIDE = 1024  # the central window of an image that estimates its modulation


def remove_head_size(network: CrowdNetwork) -> CrowdNetwork:
    """Return `network` without its head size output, which is valid only for the subject that it was trained on."""
    reduced = CrowdNetwork(network.config.model_copy(update={"head_size": False}))
    reduced.load_state_dict(network.state_dict(), strict=False)
    return reduced.eval()


@torch.no_grad()
def fix_modulation(network: CrowdNetwork, samples: Sequence[Sample], scale: float) -> None:
    """Replace IsBN's gamma and beta, which are predicted per image, with their trainable mean over `samples`.

    A camera is one domain. A constant is also the same for a training crop as for the whole frame.
    """
    if network.isbn is None:
        return
    modulations = []
    for sample in samples:
        size = scale_size(read_image_size(sample.image_path), scale)
        image = load_image(sample.image_path, max(size)).resize(size)
        left, top = (max(0, side - MAX_MODULATION_SIDE) // 2 for side in size)
        window = pad_tile(image.crop((left, top, size[0] - left, size[1] - top)), network.layout.size_multiple)
        pixels = torch.from_numpy(np.array(window)).to(network.pixel_mean)[None].permute(0, 3, 1, 2)
        modulations.append(network(pixels).modulation)
    network.isbn.psi.weight.zero_().requires_grad_(False)
    network.isbn.psi.bias.copy_(torch.cat(modulations).mean(0))


def adapt_network(network: CrowdNetwork, baseline: Baseline, frozen_modules: Sequence[str]) -> CrowdNetwork:
    """Return the network that each run starts from."""
    if not baseline.detects_subject:
        network = remove_head_size(network)
    if baseline.fixed_scale is not None:
        fix_modulation(network, select_samples(list(baseline.results), MODULATION_IMAGE_COUNT), baseline.fixed_scale)
    freeze_modules(network, frozen_modules)  # a prefix may match nothing, since one recipe applies to every backbone
    return network


def add_head_sizes(sample: Sample, result: CountResult | None) -> Sample:
    """Give point labels the base model's head sizes, so that its head size output stays valid in training."""
    if sample.head_sizes is not None or result is None or result.head_size_map is None:
        return sample
    return replace(sample, head_sizes=result.head_size_map[result.locate_cells(sample.points)])
