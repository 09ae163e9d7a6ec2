"""Several processes doing one job. Outside `process_group`, each function is a plain no-op.

Each process holds some of the images and runs the network on those. The outputs are put together
on every process, so losses, centroids and graphs are computed as a single process computes them.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from arfnet_zoo.system.device import choose_device
from arfnet_zoo.system.randomness import own_generators

# Long enough for the others to wait while one process downloads, or reads a slow disk.
_PATIENCE = timedelta(hours=6)
_joined = ContextVar("joined", default=False)


@contextmanager
def process_group() -> Iterator[None]:
    """Share `train`, `adapt`, `predict` and `evaluate` among the processes that torchrun started.

    Every process must make the same calls. A process on its own just carries on alone.
    """
    ours = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if ours:
        if os.environ.get("ARFNET_ZOO_DEVICE") != "cpu" and torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        cuda = choose_device().type == "cuda"
        dist.init_process_group("cpu:gloo,cuda:nccl" if cuda else "gloo", timeout=_PATIENCE)
    token = _joined.set(dist.is_available() and dist.is_initialized())
    try:
        yield
    finally:
        _joined.reset(token)
        if ours:
            dist.destroy_process_group()


def size() -> int:
    return dist.get_world_size() if _joined.get() else 1


def rank() -> int:
    return dist.get_rank() if _joined.get() else 0


def is_leader() -> bool:
    """Whether this is the one process that writes results."""
    return rank() == 0


def share[Value](items: list[Value]) -> list[Value]:
    """This process's run of a list that all of them hold."""
    return items[len(items) * rank() // size() : len(items) * (rank() + 1) // size()]


def all_gather[Value](value: Value) -> list[Value]:
    """Each process's value, by rank."""
    values = [value] * size()
    if size() > 1:
        dist.all_gather_object(values, value)
    return values


def broadcast[Value](value: Value) -> Value:
    """The leader's value. Machines round differently, and must still take the same decisions."""
    holder: list[Any] = [value if is_leader() else None]
    if size() > 1:
        dist.broadcast_object_list(holder)
    return holder[0]


@torch.no_grad()
def average(tensors: Iterable[Tensor]) -> None:
    """Replace each floating-point tensor with its mean over the processes."""
    floats = [tensor for tensor in tensors if tensor.is_floating_point()] if size() > 1 else []
    if floats:
        mean = _summed(torch.cat([tensor.flatten() for tensor in floats])) / size()
        for tensor, part in zip(floats, mean.split([t.numel() for t in floats]), strict=True):
            tensor.copy_(part.view(tensor.shape))


def gather_rows(
    work: Callable[[Tensor], Sequence[Tensor]], indices: Tensor, owners: Tensor
) -> Sequence[Tensor]:
    """`work(indices)`, with each row computed by its owner; `owners` has a rank for every index.

    Gradients flow into this process's rows alone, scaled so that `average` then gives the gradient
    of a single process.
    """
    if size() == 1:
        return work(indices)
    mine = (owners[indices] == rank()).nonzero()[:, 0]
    # BatchNorm needs two rows, and even a process with none must learn the shapes.
    filler = (owners == rank()).nonzero()[[0, -1], 0] if len(mine) < 2 else mine[:0]
    # Dropout must not move the random stream that the processes have in common.
    with own_generators(hash((rank(), *indices.tolist()))):
        parts = work(torch.cat([indices[mine], filler]))
    gathered = []
    for part in parts:
        placed = part.new_zeros(len(indices), *part.shape[1:])
        placed[mine] = part[: len(mine)]
        whole = _summed(placed.detach().clone())
        gathered.append(
            whole + size() * (placed - placed.detach()) if part.requires_grad else whole
        )
    return gathered


def _summed(tensor: Tensor) -> Tensor:
    sent = tensor if tensor.is_cuda else tensor.cpu()  # No backend takes Apple's tensors.
    dist.all_reduce(sent)
    return sent.to(tensor.device)
