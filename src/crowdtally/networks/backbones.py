"""Feature extractors built from timm models."""

import logging
from typing import Any

import timm
import torch
from torch import Tensor, nn

from crowdtally.errors import UsageError

FINEST_STRIDE = 4

logging.getLogger("timm.models._builder").setLevel(logging.ERROR)  # it warns about the classifier weights that are cut


def create_timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    if not timm.is_model(name):
        raise UsageError(f"{name!r} is not a timm model: see timm.list_models()")
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # timm passes on the errors of the hub client and of each architecture
        hint = "; if the weights cannot be downloaded, set network.pretrained=false" if pretrained else ""
        raise UsageError(f"cannot build {name!r}: {str(error).strip().partition('\n')[0]}{hint}") from error


class Backbone(nn.Module):
    """A timm model cut at `max_stride`: (B, 3, H, W) -> feature maps by stride, from 4 to `max_stride`."""

    def __init__(self, name: str, max_stride: int, pretrained: bool) -> None:
        super().__init__()
        options: dict[str, Any] = {"features_only": True}
        if name.startswith("hrnet"):
            options["feature_location"] = ""  # the four branches, without the classification head's bottlenecks
        with torch.device("meta"):
            levels = create_timm_model(name, False, **options).feature_info.get_dicts()
        indices = [index for index, level in enumerate(levels) if FINEST_STRIDE <= level["reduction"] <= max_stride]
        self.channels: dict[int, int] = {levels[index]["reduction"]: levels[index]["num_chs"] for index in indices}
        if not {FINEST_STRIDE, max_stride} <= self.channels.keys():
            raise UsageError(f"backbone {name!r} has no feature maps at strides {FINEST_STRIDE} and {max_stride}")
        self.model = create_timm_model(name, pretrained, out_indices=indices, **options)
        if isinstance(self.model, timm.models.MobileNetV3Features | timm.models.EfficientNetFeatures):
            # timm keeps every stage of these families, and the last may be the classifier's 1 x 1 expansion.
            blocks: Any = self.model.blocks[: levels[indices[-1]]["stage"]]
            self.model.blocks = blocks
            if type(blocks[-1][0]).__name__ == "ConvBnAct":
                self.channels[max_stride] = blocks[-1][0].conv.in_channels
                blocks[-1] = nn.Identity()

    def forward(self, image: Tensor) -> dict[int, Tensor]:
        return dict(zip(self.channels, self.model(image), strict=True))


class WindowedVit(nn.Module):
    """A vision transformer on non-overlapping windows, so that its cost is linear in the image area.

    (B, 3, H, W), H and W multiples of `window` -> (B, output_channels, H/16, W/16).
    """

    PATCH_SIZE = 16

    def __init__(self, name: str, window: int, pretrained: bool) -> None:
        super().__init__()
        self.window = window
        self.model = create_timm_model(
            name, pretrained, patch_size=self.PATCH_SIZE, img_size=window, drop_path_rate=0.1, num_classes=0
        )
        depth = len(self.model.blocks)
        self.block_indices = [depth // 3 - 1, 2 * depth // 3 - 1, depth - 1]
        self.output_channels: int = len(self.block_indices) * self.model.embed_dim

    def forward(self, image: Tensor) -> Tensor:
        window, cells, channels = self.window, self.window // self.PATCH_SIZE, self.output_channels
        rows, columns = image.shape[2] // window, image.shape[3] // window
        windows = image.reshape(-1, 3, rows, window, columns, window).permute(0, 2, 4, 1, 3, 5)
        tokens = self.model.forward_intermediates(
            windows.reshape(-1, 3, window, window),
            self.block_indices,
            norm=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        grid = torch.cat(tokens, 2).reshape(-1, rows, columns, cells, cells, channels).transpose(2, 3)
        return grid.reshape(-1, rows * cells, columns * cells, channels).permute(0, 3, 1, 2)
