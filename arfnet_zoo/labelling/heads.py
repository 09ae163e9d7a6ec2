"""Fitting a linear classifier on fixed features."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

_DECAY = 1e-4


@dataclass(frozen=True)
class Head:
    """A linear classifier: `[K, D]` weight and `[K]` bias."""

    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)

    def detached(self) -> "Head":
        """A copy on the CPU, outside any graph."""
        return Head(self.weight.detach().cpu(), self.bias.detach().cpu())


def minimise(loss: Callable[[], Tensor], parameters: list[Tensor], steps: int) -> None:
    """Full-batch L-BFGS, in place."""
    for parameter in parameters:
        parameter.requires_grad_(True)
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=steps, history_size=10, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    optimizer.step(closure)
    for parameter in parameters:
        parameter.requires_grad_(False)


def fit_head(
    features: Tensor, targets: Tensor, *, bias: bool = True, decay: float = _DECAY, steps: int = 100
) -> Head:
    """Logistic regression from `[N, D]` features to `[N, K]` target probabilities.

    Features are brought to unit spread first, so that one `decay` suits every architecture.
    """
    centre = features.mean(0) if bias else features.new_zeros(features.shape[1])
    spread = (features - centre).square().sum(1).mean().sqrt().clamp_min(1e-6)
    inputs = (features - centre) / spread
    weight = features.new_zeros(targets.shape[1], features.shape[1])
    offset = features.new_zeros(targets.shape[1])

    def loss() -> Tensor:
        logits = F.linear(inputs, weight, offset)
        return F.cross_entropy(logits, targets) + decay / 2 * weight.square().sum()

    minimise(loss, [weight, offset] if bias else [weight], steps)
    return Head(weight / spread, offset - weight @ centre / spread)
