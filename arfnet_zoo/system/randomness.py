"""Random numbers from a job's own generators, so that the host's threads keep theirs.

Dropout and layer initialisers take no generator. So a function mode, which is cheap and holds for
one thread alone, picks out the calls that may draw, and for those alone a dispatch mode, which is
slow but sees every kernel, supplies the generator.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_DRAWING = frozenset({
    "rand", "rand_like", "randn", "randn_like", "randint", "randint_like", "randperm", "random_",
    "bernoulli", "bernoulli_", "binomial", "multinomial", "poisson", "normal", "normal_",
    "uniform_", "cauchy_", "exponential_", "geometric_", "log_normal_", "kaiming_uniform_",
    "_standard_gamma", "_sample_dirichlet", "svd_lowrank", "pca_lowrank", "gumbel_softmax", "rrelu",
    "dropout", "dropout_", "dropout1d", "dropout2d", "dropout3d", "native_dropout", "alpha_dropout",
    "feature_alpha_dropout", "multi_head_attention_forward",
})  # fmt: skip
# Entering a dispatch mode saves and restores flags that all threads share.
_entering = threading.RLock()


@dataclass
class _Generators:
    seed: int
    process: int = field(default_factory=os.getpid)
    on_device: dict[torch.device, torch.Generator] = field(default_factory=dict)


class _Thread(threading.local):
    generators: _Generators | None = None


_thread = _Thread()


@contextmanager
def own_generators(seed: int) -> Iterator[None]:
    """Make torch draw, in this thread, from new generators with this seed. Blocks may nest."""
    outer, _thread.generators = _thread.generators, _Generators(seed)
    try:
        with nullcontext() if outer else _PickOutDraws():
            yield
    finally:
        _thread.generators = outer


def generator(device: torch.device) -> torch.Generator:
    """The job's generator for a device, made at its first use so that no other is touched."""
    job = _thread.generators or _Generators(0)
    device = torch.empty(0, device=device).device  # "cuda" and "cuda:0" may be one device.
    if device not in job.on_device:
        job.on_device[device] = torch.Generator(device).manual_seed(job.seed)
    return job.on_device[device]


class _PickOutDraws(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():  # A compiled graph can use only the global generator.
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name == "scaled_dot_product_attention":
            draws = bool(args[4] if len(args) > 4 else kwargs.get("dropout_p"))
        else:
            draws = name in _DRAWING and kwargs.get("training", True)
        if not draws or not _is_ours():
            return func(*args, **kwargs)
        with _entering, _SupplyGenerator():
            return func(*args, **kwargs)


def _is_ours() -> bool:
    # A loader's forked worker inherits the mode, but has seeded its own global generator.
    if _thread.generators is None or _thread.generators.process != os.getpid():
        return False
    # Gradient checkpointing repeats its draws in the backward pass, from the global generator.
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is None


class _SupplyGenerator(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = any(isinstance(value, torch.Generator) for value in (*args, *kwargs.values()))
        if given or torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        inputs = (value.device for value in args if isinstance(value, Tensor))
        device = kwargs.get("device") or next(inputs, torch.device("cpu"))
        if device.type == "meta":
            return func(*args, **kwargs)
        if overload := _with_generator(func):
            return overload(*args, **kwargs | {"generator": generator(device)})
        if func is torch.ops.aten.native_dropout.default:
            return _dropout(*args)
        with _lent(device):
            return func(*args, **kwargs)


@functools.cache
def _with_generator(operator: OpOverload) -> OpOverload | None:
    """The overload that takes the same arguments and a generator."""

    def arguments(overload: OpOverload) -> dict[str, str]:
        return {argument.name: str(argument.type) for argument in overload._schema.arguments}

    wanted, packet = (
        arguments(operator) | {"generator": "Optional[Generator]"},
        operator.overloadpacket,
    )
    overloads = (getattr(packet, name) for name in packet.overloads())
    return next((overload for overload in overloads if arguments(overload) == wanted), None)


def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """A GPU's fused dropout, in steps that take a generator."""
    keep = 1.0 if train is False else 1 - p
    mask = torch.empty_like(x, dtype=torch.bool).bernoulli_(keep, generator=generator(x.device))
    return x * mask * (1 / keep if keep else 0.0), mask


@contextmanager
def _lent(device: torch.device) -> Iterator[None]:
    """Stand in for the global generator during a kernel that takes no other: fused attention."""
    module: Any = torch if device.type == "cpu" else torch.get_device_module(device)
    where = () if device.type == "cpu" else (device,)
    own, state = generator(device), module.get_rng_state(*where)
    module.set_rng_state(own.get_state(), *where)
    try:
        yield
    finally:
        own.set_state(module.get_rng_state(*where))
        module.set_rng_state(state, *where)
