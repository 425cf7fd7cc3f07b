"""What a trained model's parameterizer and domain classifier predict for an image."""

from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from crowdtally.errors import UsageError
from crowdtally.images.decoding import ImageReader, resize_region, scale_size
from crowdtally.inference.scale import select_initial_scale
from crowdtally.models.card import ModelCard
from crowdtally.models.registry import resolve_model_path
from crowdtally.networks.loading import load_network_and_card
from crowdtally.runtimes.protocol import pad_tile


class DomainFeatures(NamedTuple):
    parameters: Tensor  # (2C,): psi(phi(x)), which is gamma - 1, then beta
    class_index: int  # the classifier's prediction


def list_class_names(card: ModelCard) -> list[str]:
    """Return the classifier's classes in the order of eq. 5, or no names if it has not been trained."""
    domains, class_count = card.provenance.config.get("domains", {}), card.network.get("class_count", 1)
    if class_count == 1 or domains.get("loss_weight") == 0:
        return []
    names = card.domain_names or [f"class {index}" for index in range(domains.get("class_count", class_count))]
    return [*names, *(f"{first} ↔ {second}" for first, second in combinations(names, 2))][:class_count]


class DomainFeatureExtractor:
    def __init__(self, model: str | Path, device: str) -> None:
        network, self.card = load_network_and_card(resolve_model_path(model))
        if network.isbn is None or network.domain_encoder is None:
            raise UsageError(f'{model}: the network has no domain parameters, because its modulator is not "isbn"')
        self.network, self.device = network.to(device), device
        self.encoder, self.psi = network.domain_encoder, network.isbn.psi

    @torch.no_grad()
    def extract_features(self, image_path: Path) -> DomainFeatures:
        """Run the whole image, at the input policy's initial scale."""
        with ImageReader(image_path) as reader:
            scale = select_initial_scale(reader.size, self.card.input)
            size = scale_size(reader.size, scale)
            image = resize_region(reader.decode(scale).pixels, size, (0, 0, *size))
        pixels = torch.from_numpy(np.array(pad_tile(image, self.card.layout.size_multiple))).to(self.device)
        features, _ = self.network.extract_features(pixels[None].permute(0, 3, 1, 2).float())
        latent, logits, rare_logits = self.encoder(features)
        logits = logits if rare_logits is None else logits + rare_logits
        return DomainFeatures(self.psi(latent)[0].cpu(), int(logits.argmax()))
