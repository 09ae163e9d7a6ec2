"""The working copy of a user's model. Theirs is not touched until a job has succeeded."""

from contextlib import ExitStack
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.engine.fast import inference_copy, nearly_equal, probe_input, working_copy
from arfnet_zoo.engine.stages import Activations, find_stages, replaying, run_frozen
from arfnet_zoo.labelling.heads import Head
from arfnet_zoo.models.attention import ChannelAttention
from arfnet_zoo.models.classifier import Classifier
from arfnet_zoo.models.features import with_features
from arfnet_zoo.models.heads import (
    holds_own_weight,
    output_layers,
    set_weight,
    weight_norm_of,
    weight_of,
)
from arfnet_zoo.models.metadata import class_count
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.progress import log
from arfnet_zoo.system.runtime import Runtime


@dataclass(frozen=True)
class Output:
    """`[B, K]` logits, the `[B, D]` features they come from, and each stage's descriptor."""

    logits: Tensor
    features: Tensor
    descriptors: list[Tensor] = field(default_factory=list)


class Network:
    """Any classifier seen as stages, features and a linear head."""

    def __init__(self, model: nn.Module, preprocessing: Preprocessing, runtime: Runtime) -> None:
        class_count(model)
        self.model = working_copy(model, runtime)
        self._classifier = Classifier(self.model)
        self.preprocessing = preprocessing
        self.runtime = runtime
        self.stages = find_stages(self.model)
        self.frozen: list[nn.Module] = []
        self.frozen_stages = 0
        self._probe = probe_input(preprocessing, runtime)
        self._check_head()

    @property
    def head(self) -> Head:
        """The classifier. Heads that are averaged appear as one, and a single logit as two."""
        layers = output_layers(self.model)
        weight = torch.cat([weight_of(layer).flatten(1) for layer in layers], 1) / len(layers)
        biases = [layer.bias for layer in layers if layer.bias is not None]
        bias = sum(biases, weight.new_zeros(len(weight))) / len(layers)
        if len(weight) == 1:
            return Head(torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2)
        return Head(weight, bias)

    @property
    def has_bias(self) -> bool:
        return all(layer.bias is not None for layer in output_layers(self.model))

    @torch.no_grad()
    def set_head(self, head: Head) -> None:
        layers = output_layers(self.model)
        if len(layers[0].weight) == 1:
            head = Head(head.weight.diff(dim=0), head.bias.diff())
        widths = [layer.weight[0].numel() for layer in layers]
        for layer, weight in zip(layers, head.weight.split(widths, 1), strict=True):
            set_weight(layer, weight.to(self.runtime.device) * len(layers))
            if layer.bias is not None:
                layer.bias.copy_(head.bias)
            distributed.average(layer.parameters())

    def freeze(self, stages: int) -> None:
        """Freeze the stem and the first stages."""
        self.frozen = [module for stage in self.stages[:stages] for module in stage]
        if stages and not self._can_replay():
            log.warning("This architecture cannot be split into stages; all of it is trained.")
            self.frozen, stages = [], 0
        self.frozen_stages = stages

    def trained_modules(self) -> list[nn.Module]:
        """The modules that run in training mode."""
        if not self.frozen:
            return [self.model]
        return [module for stage in self.stages[self.frozen_stages :] for module in stage]

    def prepare(self, pixels: Tensor) -> Tensor:
        return self.preprocessing.normalise(pixels.to(self.runtime.device))

    @torch.no_grad()
    def activations(self, pixels: Tensor) -> Activations:
        """What the frozen stages make of `[B, H, W, 3]` pixels."""
        with self.runtime.autocast():
            parts = run_frozen(self.model, self.frozen, self.prepare(pixels))
        return tuple(part.to(self.runtime.dtype) for part in parts)

    def __call__(self, inputs: Tensor | Activations) -> Output:
        """Run pixels through the whole model, or stored activations through the rest of it."""
        with ExitStack() as stack:
            if isinstance(inputs, tuple):
                stack.enter_context(replaying(self.frozen, inputs))
            batch = self._probe if isinstance(inputs, tuple) else self.prepare(inputs)
            with self.runtime.autocast():
                _, features, descriptors = _observe(self._classifier, batch)
        return Output(self.head(features), features, descriptors)

    def copy(self) -> Network:
        """Another working copy, with no stage frozen."""
        return Network(self.model, self.preprocessing, self.runtime)

    def snapshot(self) -> Snapshot:
        return Snapshot(self)

    def changes(self, model: nn.Module) -> dict[str, Tensor]:
        """The tensors that differ from those of the model that was copied."""
        original = model.state_dict()
        return {
            key: value
            for key, value in self.model.state_dict().items()
            if not torch.equal(value, original[key].to(value))
        }

    @torch.no_grad()
    def _check_head(self) -> None:
        logits, features, _ = _observe(self._classifier, self._probe)
        if not self._is_linear(features, logits):
            raise ZooError(
                "The model does not end in a linear classifier: its scores are not those of its "
                "last linear layer. It can predict, but not be trained or adapted."
            )
        layers = output_layers(self.model)
        if not all(holds_own_weight(layer) or weight_norm_of(layer) for layer in layers):
            raise ZooError(
                "The weight of the model's last layer is computed, as by pruning or spectral "
                "normalisation, so it cannot be refitted; make it permanent with torch's remove()."
            )

    def _is_linear(self, features: Tensor, logits: Tensor) -> bool:
        if features.shape != (len(logits), self.head.weight.shape[1]):
            return False
        own = self.head(features)
        if self._classifier.gives_probabilities:
            return nearly_equal(own.softmax(1), logits.exp())
        return nearly_equal(own, logits) or nearly_equal(own.log_softmax(1), logits)

    @torch.no_grad()
    def _can_replay(self) -> bool:
        if not self.frozen:
            return False
        probe = probe_input(self.preprocessing, self.runtime, 2)
        expected = _observe(self._classifier, probe)[1]
        try:
            activations = run_frozen(self.model, self.frozen, probe)
            if not all(isinstance(part, Tensor) and len(part) == 2 for part in activations):
                return False
            with replaying(self.frozen, activations):
                return nearly_equal(_observe(self._classifier, self._probe)[1], expected)
        except RuntimeError, TypeError, ValueError, IndexError, AttributeError:
            return False


class Snapshot:
    """The network as it is now, arranged for the fastest pass from frames to features."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._model = inference_copy(network.model, network.preprocessing, network.runtime)

    @torch.no_grad()
    def __call__(self, frames: Tensor) -> Tensor:
        pixels = self._network.preprocessing.centre(frames)
        batch = self._network.prepare(pixels).to(self._network.runtime.dtype)
        return _observe(self._model, batch)[1]


def _observe(model: nn.Module, batch: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The model's logits, its classifier's input, and the gated descriptor of each stage run."""
    descriptors: list[Tensor] = []

    def take_descriptor(_: nn.Module, inputs: tuple[Tensor, ...], gate: Tensor) -> None:
        descriptors.append(inputs[0].float() * gate.float())

    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, ChannelAttention):
                hooks.enter_context(module.register_forward_hook(take_descriptor))
        return *with_features(model, batch), descriptors
