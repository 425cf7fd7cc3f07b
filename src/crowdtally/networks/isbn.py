"""MDKNet's modulator: the domain-guided parameterizer and instance-specific batch norm (section III-B)."""

from torch import Tensor, nn

from crowdtally.networks.layers import build_conv_block

ENCODER_CHANNELS = 64
LATENT_SIZE = 128


class DomainEncoder(nn.Module):
    """The parameterizer's encoder phi and the domain classifier that reads it (eq. 3 and 6)."""

    def __init__(self, channels: int, class_count: int, reslt: bool) -> None:
        super().__init__()
        self.conv = build_conv_block(channels, ENCODER_CHANNELS, 1)
        self.phi = nn.Sequential(
            nn.Linear(ENCODER_CHANNELS, LATENT_SIZE), nn.ReLU(), nn.Linear(LATENT_SIZE, LATENT_SIZE), nn.ReLU()
        )
        self.classifier = nn.Linear(LATENT_SIZE, class_count)
        # ResLT (table VI): two normalised copies of phi share the classifier; the second trains on rare domains only.
        self.reslt_norms = nn.ModuleList(nn.LayerNorm(LATENT_SIZE) for _ in range(2 if reslt else 0))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """(B, C, H, W) -> phi(x) (B, LATENT_SIZE), class logits (B, class_count), ResLT's rare-domain logits."""
        latent = self.phi(self.conv(features).mean((2, 3)))
        if not self.reslt_norms:
            return latent, self.classifier(latent).float(), None
        logits, rare_logits = (self.classifier(norm(latent)).float() for norm in self.reslt_norms)
        return latent, logits, rare_logits


class IsBN(nn.Module):
    """Batch norm whose gamma and beta are predicted per image by the decoder psi. It starts as plain batch norm."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, affine=False)
        self.psi = nn.Linear(LATENT_SIZE, 2 * channels)
        nn.init.zeros_(self.psi.weight)
        nn.init.zeros_(self.psi.bias)

    def forward(self, features: Tensor, latent: Tensor) -> tuple[Tensor, Tensor]:
        """(B, C, H, W), phi(x) -> modulated features, psi(phi(x)) (B, 2C): gamma - 1, then beta."""
        parameters = self.psi(latent)
        gamma_offset, beta = parameters[:, :, None, None].chunk(2, 1)
        return self.norm(features) * (1 + gamma_offset) + beta, parameters  # eq. 1
