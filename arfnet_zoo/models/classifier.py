"""Any classifier as a function from images to `[B, K]` logits."""

import threading
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from arfnet_zoo.models.heads import output_layers, unwrapped
from arfnet_zoo.models.metadata import class_count
from arfnet_zoo.system.errors import ZooError, first_line


class Classifier(nn.Module):
    """Unpacks a model's output, undoes a final softmax or sigmoid, and makes one logit two.

    The first batch shows how the model ends. From then on nothing depends on the data, so the
    module can be traced.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = unwrapped(model)
        self.training = model.training
        self.gives_probabilities: bool | None = None

    def forward(self, images: Tensor) -> Tensor:
        first = self.gives_probabilities is None
        scores = self._examine(images) if first else _scores(self.model(images))
        is_single = scores.shape[1] == 1
        if self.gives_probabilities:
            scores = torch.cat([1 - scores, scores], 1) if is_single else scores
            return scores.float().clamp_min(torch.finfo(torch.float32).tiny).log()
        return torch.cat([-scores, scores], 1) / 2 if is_single else scores

    def _examine(self, images: Tensor) -> Tensor:
        taken: dict[int, Tensor] = {}  # By thread, as others may be running the same model.

        def take(_layer: nn.Module, _inputs: object, output: Tensor) -> None:
            taken[threading.get_ident()] = output.detach().clone()

        layers = output_layers(self.model)
        try:
            with (layers[-1] if layers else nn.Identity()).register_forward_hook(take):
                output = self.model(images)
        except (RuntimeError, AssertionError, ValueError) as error:
            raise ZooError(
                f"The model fails on {tuple(images.shape[1:])} images ({first_line(error)}); "
                "prepare them at its own input size."
            ) from error
        scores, count = _scores(output), class_count(self.model)
        if max(scores.shape[1], 2) != count:
            raise ZooError(
                f"The model gives {scores.shape[1]} scores, but the last linear layer that it "
                f"defines has {count}; give it a get_classifier() that returns its classifier."
            )
        self.gives_probabilities = _are_probabilities(scores, taken.get(threading.get_ident()))
        return scores


def _scores(output: Any) -> Tensor:
    """`[B, K]`, from a tensor or from an output with named fields, as transformers gives."""
    scores = output.get("logits") if isinstance(output, Mapping) else output
    scores = getattr(scores, "logits", scores)
    if not isinstance(scores, Tensor):
        raise ZooError(
            f"The model returns a {type(output).__name__}; make it return its class scores alone."
        )
    return scores.flatten(1) if scores.ndim > 1 else scores.reshape(-1, 1)


def _are_probabilities(scores: Tensor, logits: Tensor | None) -> bool:
    """Whether something after the last layer, which gave `logits`, has squashed its output."""
    if logits is not None and logits.numel() == scores.numel():
        logits = logits.reshape(scores.shape).to(scores)
        if torch.equal(scores, logits):
            return False
        if torch.allclose(scores, logits.sigmoid()):
            if scores.shape[1] == 1:
                return True
            raise ZooError(
                "The model ends in a sigmoid for each class, as a multi-label model does; "
                "if each image has one class, remove the sigmoid."
            )
    tolerance = max(1e-4, 2 * torch.finfo(scores.dtype).eps)
    return bool((scores >= 0).all() and ((scores.float().sum(1) - 1).abs() < tolerance).all())
