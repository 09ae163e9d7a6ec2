"""Fitting a linear classifier on fixed features."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

_DECAY = 1e-4
_BLOCK_SCORES = 2**23


@dataclass(frozen=True)
class Head:
    """A linear classifier: `[K, D]` weight and `[K]` bias."""

    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)

    def detached(self) -> Head:
        """A copy on the CPU, outside any graph."""
        return Head(self.weight.detach().cpu(), self.bias.detach().cpu())


def minimise(losses: Callable[[], Iterable[Tensor]], parameters: list[Tensor], steps: int) -> None:
    """Full-batch L-BFGS on a sum of terms, in place. One term's graph is held at a time."""
    for parameter in parameters:
        parameter.requires_grad_(True)
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=steps, history_size=10, line_search_fn="strong_wolfe"
    )

    def closure() -> float:
        optimizer.zero_grad()
        total = 0.0
        for term in losses():
            term.backward()
            total += term.item()
        return total

    optimizer.step(closure)
    for parameter in parameters:
        parameter.requires_grad_(False)


def fit_head(
    features: Tensor,
    targets: Tensor,
    classes: int,
    *,
    bias: bool = True,
    label_smoothing: float = 0.0,
    steps: int = 100,
) -> Head:
    """Logistic regression from `[N, D]` features to `[N]` labels or `[N, K]` probabilities.

    Features are brought to unit spread first, so that one weight decay suits every architecture.
    """
    centre = features.mean(0) if bias else features.new_zeros(features.shape[1])
    inputs = features - centre
    spread = (inputs.norm(dim=1).square().mean().sqrt()).clamp_min(1e-6)
    inputs /= spread
    weight, offset = features.new_zeros(classes, features.shape[1]), features.new_zeros(classes)
    size = _BLOCK_SCORES // classes

    def losses() -> Iterator[Tensor]:
        for rows, wanted in zip(inputs.split(size), targets.split(size), strict=True):
            logits = F.linear(rows, weight, offset)
            loss = F.cross_entropy(logits, wanted, label_smoothing=label_smoothing)
            yield loss * (len(rows) / len(inputs))
        yield _DECAY / 2 * weight.square().sum()

    minimise(losses, [weight, offset] if bias else [weight], steps)
    return Head(weight / spread, offset - weight @ centre / spread)


def calibration(logits: Tensor, labels: Tensor) -> float:
    """Temperature scaling: the factor that makes `[L, K]` logits best predict `[L]` labels.

    A standard normal prior on its logarithm keeps a few labels from driving it to an extreme.
    """
    logarithms = torch.linspace(-3, 3, 61)
    losses = [F.cross_entropy(logits * x.exp(), labels, reduction="sum") for x in logarithms]
    return float(logarithms[(torch.stack(losses) + logarithms.square() / 2).argmin()].exp())
