"""Which labelled images a model has learned from, so that they never count as evidence."""

import hashlib
import hmac
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from torch import nn

from arfnet_zoo.data.decode import ImageSource
from arfnet_zoo.data.reader import content_digests
from arfnet_zoo.models.attachments import attach, attached
from arfnet_zoo.models.metadata import unwrapped

_NAME = "learned"


class Learned:
    """A model's salted hashes. `digest in learned` asks about a `content_digest`."""

    def __init__(self, model: nn.Module) -> None:
        tensors = attached(unwrapped(model), _NAME)
        self.salt = bytes(tensors["salt"].tolist()) if tensors else secrets.token_bytes(16)
        self.hashes = set(map(bytes, tensors["hashes"].tolist())) if tensors else set()

    def __bool__(self) -> bool:
        return bool(self.hashes)

    def __contains__(self, digest: bytes | None) -> bool:
        return digest is not None and self.salted(digest) in self.hashes

    def salted(self, digest: bytes) -> bytes:
        return hmac.digest(self.salt, digest, hashlib.sha256)


def remember(model: nn.Module, paths: Iterable[ImageSource]) -> None:
    """Add these images to those whose labels the model has learned from."""
    learned = Learned(model)
    learned.hashes |= {learned.salted(digest) for digest in content_digests(paths) if digest}
    if learned:
        salt = torch.tensor(list(learned.salt), dtype=torch.uint8)
        hashes = torch.tensor([list(h) for h in sorted(learned.hashes)], dtype=torch.uint8)
        attach(unwrapped(model), _NAME, {"salt": salt, "hashes": hashes})


def unlearned[Label](model: nn.Module, truth: Mapping[Path, Label]) -> dict[Path, Label]:
    """The images whose pixels the model has not learned from, whatever their names are now."""
    if not (learned := Learned(model)):
        return dict(truth)
    digests = zip(truth, content_digests(truth), strict=True)
    return {path: truth[path] for path, digest in digests if digest not in learned}
