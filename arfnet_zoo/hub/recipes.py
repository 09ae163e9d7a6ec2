"""Hand-built heads and wrappers as JSON, from which they are rebuilt without the user's code.

A recipe is one of torch's layers, a `Sequential` of recipes, or the `trunk`: the library's model
that the rest of the config describes, with some of its modules `replaced`.
"""

import copy
import inspect
import warnings
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import fx, nn
from torch.nn.utils import parametrizations, parametrize

from arfnet_zoo.models.heads import weight_norm_of

Recipe = dict[str, Any]

_LAYERS: dict[str, Any] = {kind.__name__: kind for kind in (
    nn.Linear, nn.Conv2d, nn.BatchNorm1d, nn.BatchNorm2d, nn.LayerNorm, nn.GroupNorm, nn.Dropout,
    nn.Dropout2d, nn.AlphaDropout, nn.Identity, nn.Flatten, nn.MaxPool2d, nn.AvgPool2d,
    nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d, nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU,
    nn.SELU, nn.GELU, nn.SiLU, nn.Mish, nn.Hardswish, nn.Tanh, nn.Sigmoid, nn.Softmax,
    nn.LogSoftmax,
)}  # fmt: skip
# Right for `[B, D]` rows. Saving compares outputs, which catches any other use.
_FUNCTIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "dropout": nn.Dropout,
    "flatten": nn.Flatten,
    "squeeze": partial(nn.Flatten, 0),
    "softmax": partial(nn.Softmax, 1),
    "log_softmax": partial(nn.LogSoftmax, 1),
}
PLAIN: Recipe = {"type": "trunk", "replaced": {}}


class NoRecipeError(Exception):
    """Only the user's code can build the module at this path."""


def describe(module: nn.Module, trunk: nn.Module | None, recipe: Recipe, path: str = "") -> Recipe:
    """The recipe of a module, given that of the trunk which may be inside it."""
    if module is trunk:
        return recipe
    kind = parametrize.type_before_parametrizations(module)
    if kind not in _LAYERS.values():
        steps = _chain(module, path).items()
        layers = {name: describe(m, trunk, recipe, f"{path}.{name}") for name, m in steps}
        return {"type": "Sequential", "layers": layers}
    arguments = {}
    for name, parameter in inspect.signature(kind).parameters.items():
        value = getattr(module, name, parameter.default)
        value = value is not None if name == "bias" and getattr(module, "affine", True) else value
        if value != parameter.default and (name, value) != ("bias", None):
            arguments[name] = value
    described = {"type": kind.__name__, "arguments": arguments}
    if parts := weight_norm_of(module):
        form = "parametrization" if parametrize.is_parametrized(module) else "hook"
        described["weight_norm"] = {"form": form, "dim": parts[2]}
    return described


def describe_trunk(trunk: nn.Module, fresh: nn.Module) -> Recipe:
    """The recipe that turns the library's `fresh` model into the user's."""
    replaced: dict[str, Recipe | None] = {}

    def compare(own: nn.Module, other: nn.Module, prefix: str) -> None:
        for name in own._modules | other._modules:
            mine, theirs = own._modules.get(name), other._modules.get(name)
            if _is_inert(mine) and _is_inert(theirs):
                continue
            if mine is not None and theirs is not None and _outline(mine) == _outline(theirs):
                compare(mine, theirs, f"{prefix}{name}.")
            else:
                path = prefix + name
                replaced[path] = None if mine is None else describe(mine, None, {}, path)

    compare(trunk, fresh, "")
    return {"type": "trunk", "replaced": replaced}


def build(recipe: Recipe, trunk: Any = None) -> nn.Module:
    """The module that a recipe describes. `trunk` is changed, and becomes part of it."""
    if recipe["type"] == "trunk":
        for path, part in recipe["replaced"].items():
            parent, _, name = path.rpartition(".")
            trunk.get_submodule(parent).register_module(name, part and build(part))
        return trunk
    if recipe["type"] == "Sequential":
        layers = OrderedDict((name, build(part, trunk)) for name, part in recipe["layers"].items())
        return nn.Sequential(layers)
    arguments = {k: tuple(v) if isinstance(v, list) else v for k, v in recipe["arguments"].items()}
    layer = _LAYERS[recipe["type"]](**arguments)
    return weight_normalised(layer, **recipe["weight_norm"]) if "weight_norm" in recipe else layer


def weight_normalised(layer: nn.Module, form: str, dim: int = 0) -> nn.Module:
    # The older form is deprecated, but its tensors have the names that the user's class expects.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        apply = nn.utils.weight_norm if form == "hook" else parametrizations.weight_norm
        return apply(layer, dim=dim)


def _is_inert(module: nn.Module | None) -> bool:
    return module is None or isinstance(module, nn.Identity) or "Drop" in type(module).__name__


def _outline(module: nn.Module) -> tuple[object, ...]:
    """What must match for two modules to be compared part by part."""
    shapes = {name: weight.shape for name, weight in module.named_parameters(recurse=False)}
    steps = list(module._modules) if type(module) is nn.Sequential else []
    kind = nn.Linear if isinstance(module, nn.Linear) else type(module)
    return kind, shapes, steps, module.extra_repr() if isinstance(module, nn.Conv2d) else ""


def _chain(module: nn.Module, path: str) -> dict[str, nn.Module]:
    """The steps of a module whose `forward` only hands its input from one to the next."""
    # `fx.symbolic_trace` would patch every module in the process while it ran.
    tracer = fx.proxy.GraphAppendingTracer(graph := fx.Graph())
    shell = copy.copy(module)
    vars(shell)["training"] = False
    vars(shell)["_modules"] = {
        name: lambda x, name=name: tracer.create_proxy("call_module", name, (x,), {})
        for name in module._modules
    }
    try:
        last = shell.forward(fx.Proxy(graph.placeholder("x"), tracer)).node
    except Exception as error:  # The user's code may fail on a proxy in any way.
        raise NoRecipeError(path) from error
    steps: dict[str, nn.Module] = {}
    for node in list(graph.nodes)[1:]:
        name = getattr(node.target, "__name__", node.target)
        is_child = node.op == "call_module"
        if node.all_input_nodes != [node.prev] or not (is_child or name in _FUNCTIONS):
            raise NoRecipeError(path)
        step = module.get_submodule(name) if is_child else _FUNCTIONS[name]()
        steps[name if is_child and name not in steps else f"step_{len(steps)}"] = step
    if last is not list(graph.nodes)[-1]:
        raise NoRecipeError(path)
    return steps
