"""Tensors that travel with a model but are not among its weights."""

import zlib
from collections.abc import Callable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from arfnet_zoo.system.outputs import ATTACHED_FILES

AVERAGES = "averages"
_CHECKSUM = "weights_checksum"
_last_checksums: WeakKeyDictionary[nn.Module, tuple[object, Tensor]] = WeakKeyDictionary()


def attach(model: nn.Module, name: str, tensors: dict[str, Tensor] | None) -> None:
    vars(model)[name] = tensors or None


def bind(model: nn.Module, name: str, tensors: dict[str, Tensor]) -> None:
    """Attach tensors that are void as soon as the model's present weights change."""
    attach(model, name, tensors and tensors | {_CHECKSUM: _checksum(model)})


def attached(model: nn.Module, name: str) -> dict[str, Tensor]:
    """The tensors under a name, or none if they were bound to other weights."""
    return _unless_void(model, name, _checksum)


def quickly_attached(model: nn.Module, name: str) -> dict[str, Tensor]:
    """`attached` for predicting, where reading every weight would cost as much as an image.

    It reads them again only if torch has counted a write, which it does not through `.data`.
    """
    return _unless_void(model, name, _remembered_checksum)


def attachments(model: nn.Module) -> dict[str, dict[str, Tensor]]:
    """Everything that is to be saved beside the weights."""
    return {name: tensors for name in ATTACHED_FILES if (tensors := attached(model, name))}


def _unless_void(
    model: nn.Module, name: str, checksum: Callable[[nn.Module], Tensor]
) -> dict[str, Tensor]:
    tensors = vars(model).get(name) or {}
    is_void = _CHECKSUM in tensors and not torch.equal(tensors[_CHECKSUM], checksum(model))
    return {} if is_void else tensors


def _remembered_checksum(model: nn.Module) -> Tensor:
    tensors = *model.parameters(), *model.buffers()
    stamp = [(t.data_ptr(), t.is_inference() or t._version) for t in tensors]
    if _last_checksums.get(model, (None,))[0] != stamp:
        _last_checksums[model] = stamp, _checksum(model)
    return _last_checksums[model][1]


def _checksum(model: nn.Module) -> Tensor:
    """Taken in bf16, so that moving the model to another device or to bf16 is no change."""
    checksum = 0
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            rounded = tensor.to("cpu", torch.bfloat16).flatten().view(torch.int16)
            checksum = zlib.crc32(rounded.contiguous().numpy().data, checksum)
    return torch.tensor(checksum)
