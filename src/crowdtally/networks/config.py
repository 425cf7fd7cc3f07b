"""The settings that define a network. They are stored in the model card."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from crowdtally.networks.dilated_head import DilatedHeadConfig
from crowdtally.settings import Settings


class NetworkConfig(Settings):
    """image -> backbone -> neck -> modulator -> head -> density map [, heatmap] [, head size]."""

    backbone: str = "mobilenetv4_conv_small.e2400_r224_in1k"  # any timm model with feature maps
    backbone_stride: Literal[8, 16, 32] = 32  # where the backbone is cut
    pretrained: bool = True
    vit: str | None = None  # a timm vision transformer whose features join the pyramid neck at stride 16
    vit_window: int = Field(default=256, gt=0, multiple_of=32)
    neck: Literal["pyramid", "concat", "none"] = "pyramid"
    stride: Literal[4, 8] = 8  # of the neck's output and the density map
    channels: PositiveInt = 96
    modulator: Literal["isbn", "none"] = "isbn"
    head: Literal["plain", "multi_branch", "dilated"] = "plain"
    head_widths: tuple[PositiveInt, ...] = Field(default=(64,), min_length=1)  # plain and multi_branch
    dilated: DilatedHeadConfig = DilatedHeadConfig()
    # Softplus suits a Poisson loss. Under MSE its gradient vanishes near zero, and the background keeps a floor.
    density_activation: Literal["softplus", "relu"] = "softplus"
    heatmap: bool = True
    head_size: bool = False
    # The trainer derives these two from the data and the [domains] table.
    class_count: PositiveInt = 1
    reslt: bool = False

    @model_validator(mode="after")
    def check_compatibility(self) -> Self:
        if self.neck == "none" and self.backbone_stride != self.stride:
            raise ValueError(f'neck = "none" needs backbone_stride = stride = {self.stride}')
        if self.vit and (self.neck != "pyramid" or self.backbone_stride < 16):
            raise ValueError('vit needs neck = "pyramid" and backbone_stride >= 16')
        return self
