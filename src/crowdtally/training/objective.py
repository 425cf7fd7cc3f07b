"""The training objective: the network under autocast, its teacher, and the sum of all losses."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from crowdtally.errors import UsageError
from crowdtally.networks.network import CrowdNetwork, NetworkOutput
from crowdtally.training.config import LossConfig
from crowdtally.training.data.batches import Batch
from crowdtally.training.data.targets import Targets
from crowdtally.training.domains.labels import DomainSupervisor
from crowdtally.training.losses.maps import compute_map_losses, sum_per_crop


class Student(nn.Module):
    """Every trainable parameter: the network, and the projection of its features onto those of a teacher."""

    def __init__(self, network: CrowdNetwork, teacher: CrowdNetwork | None) -> None:
        super().__init__()
        if teacher is not None and teacher.layout.density_stride != network.layout.density_stride:
            raise UsageError(
                f"train.teacher has density stride {teacher.layout.density_stride}, "
                f"but network.stride is {network.layout.density_stride}"
            )
        self.network = network
        self.projection = nn.Conv2d(network.feature_channels, teacher.feature_channels, 1) if teacher else nn.Identity()

    def forward(self, images: Tensor, branch_indices: Tensor | None, uses_bfloat16: bool) -> NetworkOutput:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=uses_bfloat16):
            output: NetworkOutput = self.network(images, branch_indices)
            return output._replace(features=self.projection(output.features))


class Objective:
    """Computes the losses of a batch. `student` is a Student, or Fabric's wrapper of one."""

    def __init__(
        self,
        student: Any,
        teacher: CrowdNetwork | None,
        supervisor: DomainSupervisor | None,
        config: LossConfig,
        uses_bfloat16: bool,
    ) -> None:
        self.student, self.teacher, self.supervisor = student, teacher, supervisor
        self.config, self.uses_bfloat16 = config, uses_bfloat16
        self.stride: int = student.network.layout.density_stride

    @torch.no_grad()
    def predict_teacher_targets(self, teacher: CrowdNetwork, images: Tensor) -> tuple[Targets, Tensor]:
        """Return the teacher's maps as targets, and its features, both cut to the size of `images`."""
        (height, width), multiple = images.shape[2:], teacher.layout.size_multiple
        if height % multiple or width % multiple:
            images = (
                F.pad(images - teacher.pixel_mean, (0, -width % multiple, 0, -height % multiple)) + teacher.pixel_mean
            )
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.uses_bfloat16):
            output = teacher(images)
        maps = {
            name: values[
                ..., : height * values.shape[2] // images.shape[2], : width * values.shape[3] // images.shape[3]
            ]
            for name, values in (output.maps | {"features": output.features}).items()
        }
        heatmap = maps["heatmap"].sigmoid() if "heatmap" in maps else None
        return Targets(maps["density"], heatmap, maps.get("head_size"), maps["density"]), maps["features"]

    def compute_losses(self, batch: Batch) -> tuple[dict[str, Tensor], NetworkOutput]:
        """Return the scalar loss terms, whose sum is minimised, and the network's output."""
        branch_indices = None if self.supervisor is None else self.supervisor.image_classes[batch.image_indices]
        output: NetworkOutput = self.student(batch.images, branch_indices, self.uses_bfloat16)
        crop_losses = compute_map_losses(output.maps, batch.targets, batch.points, self.config, self.stride)
        losses = {}
        if self.teacher is not None:
            targets, features = self.predict_teacher_targets(self.teacher, batch.images)
            for name, loss in compute_map_losses(output.maps, targets, None, self.config, self.stride).items():
                crop_losses[name] = crop_losses[name].lerp(loss, self.config.teacher_share)
            feature_errors = (output.features - features).square()
            losses["features"] = self.config.teacher_feature_weight * feature_errors.mean(dtype=torch.float32)
        losses |= {name: (batch.loss_weights * loss).mean() for name, loss in crop_losses.items()}
        if self.supervisor is not None and output.domain_logits is not None:
            crop_counts = sum_per_crop(batch.targets.density)
            losses["domain"] = self.supervisor.compute_loss(
                output.domain_logits, output.rare_logits, batch.image_indices, crop_counts
            )
        return losses, output
