"""The one training loop."""

from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from arfnet_zoo.data.images import ImageSet
from arfnet_zoo.engine.checkpoint import Checkpoint
from arfnet_zoo.engine.feed import batch_norms
from arfnet_zoo.engine.network import Network
from arfnet_zoo.models import ARFClip
from arfnet_zoo.models.heads import output_layers
from arfnet_zoo.models.staged import STAGES
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.progress import log, progress

_RATES = {"adamw": 1e-3, "sgd": 1e-2}


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How long and how fast to train.

    Attributes:
        lr: The rate for attention, fusion and a method's own layers.
        trunk_lr_scale: The share of `lr` for trunk and head; by default, the architecture's.
        max_gradient_norm: Longer gradients are scaled down to this; 0 leaves them alone.
        freeze: How many of the four stages to freeze and cache.
    """

    epochs: int = 15
    batch_size: int = 64
    optimizer: str = "adamw"
    lr: float | None = None
    trunk_lr_scale: float | None = None
    weight_decay: float = 1e-3
    max_gradient_norm: float = 5.0
    freeze: int = STAGES - 1

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if isinstance(value, int | float) and not value >= 0:
                raise ZooError(f"{setting.name} is {value}; it must be zero or more.")
        if self.batch_size < 2:
            raise ZooError(f"batch_size is {self.batch_size}; it must be at least 2.")
        if self.freeze and self.freeze >= STAGES:
            raise ZooError(
                f"freeze is {self.freeze}; give a number of stages from 0 to {STAGES - 1}."
            )
        if self.optimizer not in _RATES:
            raise ZooError(f"optimizer is {self.optimizer!r}; use adamw or sgd.")


class Objective(nn.Module):
    """What is minimised: `forward` takes image indices. Its own parameters are trained too.

    Whatever it carries from one epoch to the next must be a tensor attribute, to be resumed.
    """

    trains_head = False
    trains_trunk = True
    updates_statistics = True

    def start_epoch(self, progress: float) -> None:
        """Called in eval mode before each epoch, with the fraction of the run that is done."""

    def forward(self, indices: Tensor) -> Tensor:
        raise NotImplementedError

    def trunk_parameters(self) -> list[nn.Parameter]:
        """Any of its own parameters that are pretrained, and so want the trunk's rate."""
        return []


def fit(
    network: Network, objective: Objective, images: ImageSet, schedule: Schedule, title: str
) -> None:
    """Minimise the objective over the images, and leave the network in eval mode."""
    objective.to(network.runtime.device)
    optimizer = _optimizer(network, objective, schedule)
    parameters = [parameter for part in optimizer.param_groups for parameter in part["params"]]
    buffers = [*network.model.buffers(), *objective.buffers()]
    distributed.average(parameters)
    checkpoint = Checkpoint(title, objective, optimizer, parameters, buffers)
    if done := checkpoint.restore():
        log.info("%s: resuming after epoch %d of %d", title, done, schedule.epochs)
    # Equal batches, so that BatchNorm never meets a last batch of one.
    steps = max(min(-(-len(images) // schedule.batch_size), len(images) // 2), 1)
    first, last = done * steps, max(schedule.epochs * steps, 1)
    decay = LambdaLR(optimizer, lambda step: (1 + 10 * (first + step) / last) ** -0.75)
    with progress(title, len(images) * (schedule.epochs - done)) as advance:
        for epoch in range(done, schedule.epochs):
            with torch.no_grad():
                objective.start_epoch(epoch / schedule.epochs)
            _enter_training(network, objective)
            for indices in images.shuffled_batches(steps):
                objective(indices).backward()
                _update(optimizer, parameters, schedule.max_gradient_norm or torch.inf)
                decay.step()
                advance(len(indices))
            network.model.eval()
            objective.eval()
            distributed.average(buffers)
            checkpoint.save(epoch + 1)


def _update(optimizer: torch.optim.Optimizer, parameters: list[Tensor], longest: float) -> None:
    distributed.average(parameter.grad for parameter in parameters if parameter.grad is not None)
    if not nn.utils.clip_grad_norm_(parameters, longest).isfinite():
        raise ZooError("Training diverged; lower the learning rate (lr).")
    optimizer.step()
    optimizer.zero_grad()


def _enter_training(network: Network, objective: Objective) -> None:
    objective.train()
    for module in network.trained_modules():
        module.train()
    if not objective.updates_statistics:
        # New fusion modules need statistics of their own, which only a trained head can follow.
        new = batch_norms([getattr(network.model, "arf", nn.Identity())])
        for norm in set(batch_norms([network.model])) - set(new if objective.trains_head else []):
            norm.eval()


def _optimizer(network: Network, objective: Objective, schedule: Schedule) -> torch.optim.Optimizer:
    model = network.model
    head = [parameter for layer in output_layers(model) for parameter in layer.parameters()]
    new = [p for name, p in model.named_parameters() if name.startswith("arf.")]
    apart = {*head, *new}
    trunk = [p for p in model.parameters() if p not in apart] if objective.trains_trunk else []
    trunk += head if objective.trains_head else []
    model.requires_grad_(False)
    for parameter in new + trunk:
        parameter.requires_grad_(True)
    pretrained = dict.fromkeys(objective.trunk_parameters())
    new += [p for p in objective.parameters() if p not in pretrained]

    rate = _RATES[schedule.optimizer] if schedule.lr is None else schedule.lr
    scale = _trunk_scale(model) if schedule.trunk_lr_scale is None else schedule.trunk_lr_scale
    groups: list[dict[str, Any]] = [
        {"params": new},
        {"params": [*trunk, *pretrained], "lr": rate * scale},
    ]
    if schedule.optimizer == "sgd":
        return torch.optim.SGD(
            groups, rate, momentum=0.9, nesterov=True, weight_decay=schedule.weight_decay
        )
    return torch.optim.AdamW(groups, rate, weight_decay=schedule.weight_decay, fused=True)


def _trunk_scale(model: nn.Module) -> float:
    """CLIP forgets at rates that suit an ImageNet trunk, and BatchNorm networks bear the most."""
    if isinstance(model, ARFClip):
        return 0.01
    has_layer_norm = any(isinstance(module, nn.LayerNorm) for module in model.modules())
    return 0.05 if has_layer_norm else 0.1
