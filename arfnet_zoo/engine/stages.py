"""Splitting any model into four stages, and skipping the frozen ones."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from torch import Tensor, nn

from arfnet_zoo.models import ARFNet
from arfnet_zoo.models.staged import STAGES

Activations = tuple[Tensor, ...]

_CONTAINERS = ("stages", "blocks", "layers", "features", "body", "layer")
_NUMBERED = ("layer", "s")


def find_stages(model: nn.Module) -> list[list[nn.Module]]:
    """Four runs of modules that execute one after another, or none for an unknown layout."""
    if isinstance(model, ARFNet):
        return model.stage_modules()
    children = dict(model.named_children())
    chains = [[children.get(f"{stem}{i + 1}") for i in range(STAGES)] for stem in _NUMBERED]
    chains += [list(children[name].children()) for name in _CONTAINERS if name in children]
    for chain in chains:
        modules = [module for module in chain if module is not None]
        if len(modules) >= STAGES:
            cuts = [len(modules) * i // STAGES for i in range(STAGES + 1)]
            return [modules[cuts[i] : cuts[i + 1]] for i in range(STAGES)]
    # A wrapper's stages, and those of a transformers model, are in its largest part.
    largest = max(children.values(), key=_size, default=None)
    return [] if largest is None or hasattr(model, "forward_features") else find_stages(largest)


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


class _Reached(Exception):  # noqa: N818
    """Ends a forward pass early."""


def run_frozen(model: nn.Module, frozen: Sequence[nn.Module], inputs: Tensor) -> Activations:
    """Run the model only as far as the last frozen module, and return what that gave."""
    taken: list[Tensor] = []

    def take(_module: nn.Module, _inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
        taken.extend(output if isinstance(output, tuple) else [output])
        raise _Reached

    with frozen[-1].register_forward_hook(take), suppress(_Reached):
        model(inputs)
    return tuple(taken)


@contextmanager
def replaying(frozen: Sequence[nn.Module], activations: Activations) -> Iterator[None]:
    """Make the frozen modules answer with stored activations, whatever they are given.

    The model's own `forward` then resumes after them, so no architecture needs special code.
    """
    output = activations if len(activations) > 1 else activations[0]
    for module in frozen:
        vars(module)["forward"] = lambda *_, **__: output
    try:
        yield
    finally:
        for module in frozen:
            del vars(module)["forward"]
