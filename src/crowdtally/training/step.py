"""One optimisation step. `train` and `finetune` both take their steps here."""

import torch
from lightning_fabric import Fabric
from timm.layers.norm_act import convert_sync_batchnorm
from torch import Tensor, nn

from crowdtally.networks.network import CrowdNetwork
from crowdtally.training.config import TrainingConfig
from crowdtally.training.data.batches import Batch
from crowdtally.training.domains.labels import DomainSupervisor
from crowdtally.training.objective import Objective, Student
from crowdtally.training.optimization import Schedule, WeightAverage, build_optimizer, compute_learning_rate
from crowdtally.training.precision import exempt_slow_convolutions, has_native_bfloat16


def uses_several_gpus(fabric: Fabric) -> bool:
    return fabric.device.type == "cuda" and fabric.world_size > 1


def synchronize_batch_norms(network: CrowdNetwork) -> None:
    """Skip the predictors of a multi-branch head: a process without an image for one would never join its reduction."""
    for module in network.children():
        if module is not network.predictors or len(network.predictors) == 1:
            # torch's converter drops the activation of timm's BatchNormAct2d.
            convert_sync_batchnorm(module)


class WeightUpdater:
    """Trains `network` in place. Without a `supervisor`, its domain classifier has no loss."""

    def __init__(
        self,
        fabric: Fabric,
        config: TrainingConfig,
        network: CrowdNetwork,
        teacher: CrowdNetwork | None = None,
        supervisor: DomainSupervisor | None = None,
    ) -> None:
        self.fabric, self.config = fabric, config.train
        self.student = Student(network, teacher).train()
        for module in filter(None, [self.student, teacher]):
            module.to(fabric.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = WeightAverage(network, config.train.averaging_fraction)
        if uses_several_gpus(fabric):
            synchronize_batch_norms(network)
        self.batch_norms = [
            module for module in network.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)
        ]
        self.optimizer = build_optimizer(self.student, config.train)
        self.parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        if config.runtime.compile:
            for module in filter(None, [self.student, teacher]):
                module.compile(dynamic=False)
        precision = config.runtime.precision
        uses_bfloat16 = precision == "bfloat16" or (precision == "auto" and has_native_bfloat16(fabric.device))
        if uses_bfloat16 and fabric.device.type == "cpu":
            exempt_slow_convolutions(network)
        self.objective = Objective(fabric.setup_module(self.student), teacher, supervisor, config.loss, uses_bfloat16)

    def take_step(self, batch: Batch, schedule: Schedule) -> tuple[dict[str, Tensor], Tensor]:
        """Update the weights and their average. Return the detached loss terms and the predicted density."""
        config = self.config
        torch.manual_seed(hash((config.seed, schedule.step, self.fabric.global_rank)))  # for stochastic depth
        if config.freeze_batch_norm_after is not None and schedule.progress >= config.freeze_batch_norm_after:
            for batch_norm in self.batch_norms:
                batch_norm.training = False
        for group in self.optimizer.param_groups:
            group["lr"] = group["rate_factor"] * compute_learning_rate(schedule.progress, config)
        # cuDNN benchmarks each new input shape: crops have one shape, and each validation image has its own.
        torch.backends.cudnn.benchmark = True
        losses, output = self.objective.compute_losses(batch)
        losses["loss"] = torch.stack(list(losses.values())).sum()
        self.fabric.backward(losses["loss"])
        torch.backends.cudnn.benchmark = False
        if config.max_gradient_norm:
            nn.utils.clip_grad_norm_(self.parameters, config.max_gradient_norm, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.average.update(schedule.step)
        return {name: loss.detach() for name, loss in losses.items()}, output.maps["density"].detach()
