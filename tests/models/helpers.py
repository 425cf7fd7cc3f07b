import torch

from crowdtally.export.onnx_file import export_model
from crowdtally.inference.interval import DEFAULT_CALIBRATION
from crowdtally.models.card import InputPolicy, ModelCard
from crowdtally.networks.config import NetworkConfig
from crowdtally.networks.network import CrowdNetwork


def export_random_model(path, images, **settings):
    """Export an untrained network whose batch norm statistics are those of `images`, uint8 (B, H, W, 3)."""
    torch.manual_seed(0)
    config = NetworkConfig(pretrained=False, head_size=True, channels=32, **settings)
    network = CrowdNetwork(config)
    torch.optim.swa_utils.update_bn([torch.tensor(images).permute(0, 3, 1, 2).float()], network)
    card = ModelCard(
        name="random",
        network=config.model_dump(),
        layout=network.layout,
        input=InputPolicy(min_side=0),
        interval=DEFAULT_CALIBRATION,
    )
    export_model(network.eval(), card, path)
    return path
