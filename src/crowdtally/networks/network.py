"""The one network, of which MDKNet, HyGnn and the shipped models are configurations."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from crowdtally.models.card import OutputLayout
from crowdtally.networks.backbones import FINEST_STRIDE, Backbone, WindowedVit
from crowdtally.networks.config import NetworkConfig
from crowdtally.networks.heads import HEATMAP_STRIDE, Predictor
from crowdtally.networks.isbn import DomainEncoder, IsBN
from crowdtally.networks.layers import build_conv_block
from crowdtally.networks.necks import NECKS

PIXEL_MEAN = (123.675, 116.28, 103.53)  # ImageNet's, on a scale of 0 to 255
PIXEL_STD = (58.395, 57.12, 57.375)
VIT_HIDDEN_CHANNELS = 256


class NetworkOutput(NamedTuple):
    maps: dict[str, Tensor]  # `density` (people per cell), `heatmap` (logits), `head_size` (log pixels): (B, 1, h, w)
    features: Tensor  # the neck's output
    domain_logits: Tensor | None  # (B, class_count)
    rare_logits: Tensor | None  # ResLT's second branch; the prediction is the sum of both
    modulation: Tensor | None  # IsBN's psi(phi(x)): (B, 2C)


class CrowdNetwork(nn.Module):
    """RGB (B, 3, H, W) on a scale of 0 to 255, H and W multiples of `layout.size_multiple` -> NetworkOutput."""

    pixel_mean: Tensor
    pixel_scale: Tensor

    def __init__(self, config: NetworkConfig, *, load_pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("pixel_mean", torch.tensor(PIXEL_MEAN).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("pixel_scale", 1 / torch.tensor(PIXEL_STD).view(1, 3, 1, 1), persistent=False)
        self.backbone = Backbone(config.backbone, config.backbone_stride, load_pretrained)
        level_channels = {stride: count for stride, count in self.backbone.channels.items() if stride >= config.stride}
        self.level_strides = list(level_channels)

        self.vit = WindowedVit(config.vit, config.vit_window, load_pretrained) if config.vit else None
        if self.vit is not None:
            # It starts at zero, so a run that starts from a model without the transformer starts at that accuracy.
            output_conv = nn.Conv2d(VIT_HIDDEN_CHANNELS, level_channels[WindowedVit.PATCH_SIZE], 1, bias=False)
            nn.init.zeros_(output_conv.weight)
            hidden_block = build_conv_block(self.vit.output_channels, VIT_HIDDEN_CHANNELS, 1)
            self.vit_projection = nn.Sequential(hidden_block, output_conv)

        self.neck = NECKS[config.neck](list(level_channels.values()), config.channels) if config.neck in NECKS else None
        self.feature_channels = channels = level_channels[config.stride] if self.neck is None else config.channels
        has_classifier = config.modulator == "isbn" or config.head == "multi_branch"
        self.domain_encoder = DomainEncoder(channels, config.class_count, config.reslt) if has_classifier else None
        self.isbn = IsBN(channels) if config.modulator == "isbn" else None
        self.predictors = nn.ModuleList(
            Predictor(config, channels, self.backbone.channels[FINEST_STRIDE])
            for _ in range(config.class_count if config.head == "multi_branch" else 1)
        )
        self.layout = OutputLayout(
            size_multiple=config.vit_window if config.vit else config.backbone_stride,
            density_stride=config.stride,
            heatmap_stride=HEATMAP_STRIDE if config.heatmap else None,
            has_head_size=config.head_size,
        )

    def extract_features(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the neck's output and the backbone's finest features."""
        image = (image - self.pixel_mean) * self.pixel_scale
        levels = self.backbone(image)
        if self.vit is not None:
            levels[WindowedVit.PATCH_SIZE] = levels[WindowedVit.PATCH_SIZE] + self.vit_projection(self.vit(image))
        neck_inputs = [levels[stride] for stride in self.level_strides]
        return neck_inputs[0] if self.neck is None else self.neck(neck_inputs), levels[FINEST_STRIDE]

    def route_to_branches(self, features: Tensor, finest: Tensor, branch_indices: Tensor) -> dict[str, Tensor]:
        """Run each predictor on its own images alone, so that its batch norm statistics are those of one domain."""
        branch_maps = [
            predictor(features[branch_indices == index], finest[branch_indices == index])
            for index, predictor in enumerate(self.predictors)
            if index in branch_indices
        ]
        order = branch_indices.argsort(stable=True).argsort()
        return {name: torch.cat([maps[name] for maps in branch_maps])[order] for name in branch_maps[0]}

    def select_branches(self, features: Tensor, finest: Tensor, branch_indices: Tensor) -> dict[str, Tensor]:
        """Return the maps of `route_to_branches` in evaluation mode, without data-dependent shapes, for export."""
        maps: dict[str, Tensor] = self.predictors[0](features, finest)
        for index in range(1, len(self.predictors)):
            branch, is_selected = self.predictors[index](features, finest), branch_indices.view(-1, 1, 1, 1) == index
            maps = {name: torch.where(is_selected, branch[name], maps[name]) for name in maps}
        return maps

    def forward(self, image: Tensor, branch_indices: Tensor | None = None) -> NetworkOutput:
        """`branch_indices` (B,) picks each image's predictor in a multi-branch head; by default the classifier does."""
        features, finest = self.extract_features(image)
        modulated, domain_logits, rare_logits, modulation = features, None, None, None
        if self.domain_encoder is not None:
            latent, domain_logits, rare_logits = self.domain_encoder(features)
        if self.isbn is not None:
            modulated, modulation = self.isbn(features, latent)
            modulated = F.relu(modulated)
        if domain_logits is None or len(self.predictors) == 1:
            maps = self.predictors[0](modulated, finest)
        elif branch_indices is None:
            maps = self.select_branches(modulated, finest, domain_logits.argmax(1))
        else:
            maps = self.route_to_branches(modulated, finest, branch_indices)
        return NetworkOutput(maps, features, domain_logits, rare_logits, modulation)


class InferenceNetwork(nn.Module):
    """The interface of a model file's graph: uint8 (B, H, W, 3) -> float32 maps by name."""

    def __init__(self, network: CrowdNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        maps: dict[str, Tensor] = self.network(image.permute(0, 3, 1, 2).float()).maps
        return maps
