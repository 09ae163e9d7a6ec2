"""Reading a training checkpoint without running its code, and finding the weights in it."""

import pickle
import re
import struct
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arfnet_zoo.system.download import read_weights
from arfnet_zoo.system.errors import ZooError, listing

SUFFIXES = (".pth", ".pt", ".ckpt", ".tar", ".bin", ".safetensors")

# What training scripts keep beside the weights: their arguments, paths and best scores.
_SKIPPED = (
    "argparse.Namespace", "types.SimpleNamespace", "numpy.dtype", "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{f}" for core in ("core", "_core")
      for f in ("scalar", "_reconstruct")),
    *(f"pathlib{part}.{kind}Path" for part in ("", "._local") for kind in ("Posix", "Windows")),
)  # fmt: skip
_EMA = re.compile(r"(^|[._])(ema|averaged|swa)(model)?($|[._])", re.IGNORECASE)
_BOOKKEEPING = re.compile(r"loss|criterion|metric|(^|[._])(acc|accuracy|class_weights?)($|[._])")


class _Skipped:
    """Stands in for a harmless object that is not needed, so that no code of its class runs."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


@dataclass(frozen=True)
class Weights:
    """A state dict, its dotted path in the checkpoint, and the tensors that lie beside it."""

    key: str
    state: dict[str, Tensor]
    others: list[str]

    @property
    def is_ema(self) -> bool:
        return bool(_EMA.search(self.key))


def read_checkpoint(path: Path) -> dict[str, dict[str, Tensor]]:
    """Every dict of tensors in a file, by its dotted path."""
    if not path.is_file():
        raise ZooError(f"{str(path)!r} is not a file; give a checkpoint such as best.pth.")
    is_safetensors = path.suffix.lower() == ".safetensors"
    if not (found := dict(_state_dicts(read_weights(path) if is_safetensors else _unpickle(path)))):
        raise ZooError(f"{str(path)!r} holds no weights; save the model's state_dict().")
    return found


def find_weights(
    checkpoint: dict[str, dict[str, Tensor]], names: Collection[str], key: str | None
) -> Weights:
    """The weights at `key` or else those that have most of `names`, preferring a moving average."""
    if key is not None:
        flat = {_dotted(at, k): v for at, state in checkpoint.items() for k, v in state.items()}
        if not (state := _under(flat, _dotted(key.strip("."), ""))):
            places = listing(filter(None, checkpoint)) or "its top level"
            raise ZooError(f"The checkpoint has nothing under {key!r}; it has tensors at {places}.")
        checkpoint = {key.strip("."): state}
    votes = Counter(
        (at, name[:start])
        for at, state in checkpoint.items()
        for name in state
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
        if name[start:] in names
    ) or Counter({(max(checkpoint, key=lambda at: len(checkpoint[at])), ""): 1})
    best = [place for place, count in votes.items() if count >= 0.9 * max(votes.values())]
    found = []
    for at, prefix in best:
        taken = tuple(other for place, other in best if place == at)
        others = [
            name
            for name, value in checkpoint[at].items()
            if not name.startswith(taken) and value.ndim and not _BOOKKEEPING.search(name)
        ]
        found.append(
            Weights(_dotted(at, prefix).strip("."), _under(checkpoint[at], prefix), others)
        )
    found = [weights for weights in found if weights.is_ema] or found
    if any(not _are_equal(weights.state, found[0].state) for weights in found[1:]):
        raise ZooError(
            f"The checkpoint holds several models, at {listing(w.key for w in found)}; "
            "choose one (key=, --key)."
        )
    return found[0]


def _unpickle(path: Path) -> Any:
    skipped: Any = [(_Skipped, name) for name in _SKIPPED]
    try:
        with torch.serialization.safe_globals(skipped), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except (
        pickle.UnpicklingError,
        RuntimeError,
        OSError,
        EOFError,
        LookupError,
        ValueError,
        struct.error,
    ) as error:
        if culprit := re.search(r"GLOBAL (\S+)|(TorchScript)", str(error)):
            raise ZooError(
                f"{str(path)!r} holds more than weights ({culprit[1] or culprit[2]}), and opening "
                "it could run code; where you trust it, save the model's state_dict() alone."
            ) from error
        raise ZooError(
            f"{str(path)!r} is truncated or was not written by torch.save with its default "
            "protocol; copy it again, or save the model's state_dict() so."
        ) from error


def _state_dicts(content: Any, at: str = "") -> Iterator[tuple[str, dict[str, Tensor]]]:
    if not isinstance(content, Mapping) or at.count(".") > 4:
        return
    named = {key: value for key, value in content.items() if isinstance(key, str)}
    if tensors := {k: v for k, v in named.items() if isinstance(v, Tensor)}:
        yield at, {name.replace("_orig_mod.", ""): value for name, value in tensors.items()}
    for key, value in named.items():
        yield from _state_dicts(value, _dotted(at, key))


def _dotted(at: str, name: str) -> str:
    return f"{at}.{name}" if at else name


def _under(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}


def _are_equal(first: dict[str, Tensor], second: dict[str, Tensor]) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
