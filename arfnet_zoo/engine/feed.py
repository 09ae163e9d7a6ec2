"""Taking a set of images through the network, with the frozen stages computed only once."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from arfnet_zoo.data.images import ImageSet
from arfnet_zoo.data.store import RowStore
from arfnet_zoo.data.views import View, whole
from arfnet_zoo.engine.network import Network, Output
from arfnet_zoo.engine.stages import Activations
from arfnet_zoo.progress import progress
from arfnet_zoo.runtime import Runtime

_CACHED_BATCH = 32


class Feed:
    """One view of the images. With frozen stages, each image's view is drawn once and kept."""

    def __init__(self, network: Network, images: ImageSet, view: View = whole) -> None:
        self.network = network
        self.images = images
        self._view = view
        self._stores: list[RowStore] = []
        if network.frozen:
            with progress("Caching the frozen stages", len(images)) as advance:
                for indices in torch.arange(len(images)).split(network.runtime.inference_batch):
                    self._keep(network.activations(self._pixels(indices)))
                    advance(len(indices))

    def __len__(self) -> int:
        return len(self.images)

    def __call__(self, indices: Tensor) -> Output:
        return self.network(self.inputs(indices))

    def inputs(self, indices: Tensor) -> Tensor | Activations:
        if not self._stores:
            return self._pixels(indices)
        parts = (store[indices].to(self.network.runtime.device) for store in self._stores)
        return tuple(part.movedim(-1, 1) if part.ndim == 4 else part for part in parts)

    @torch.no_grad()
    def outputs(self) -> Output:
        """The network's current output for every image."""
        size = max(self.network.runtime.inference_batch, _CACHED_BATCH if self._stores else 0)
        parts = [self(indices) for indices in torch.arange(len(self)).split(size)]
        stages = zip(*(part.descriptors for part in parts), strict=True)
        return Output(
            torch.cat([part.logits for part in parts]),
            torch.cat([part.features for part in parts]),
            [torch.cat(stage) for stage in stages],
        )

    def _pixels(self, indices: Tensor) -> Tensor:
        return self._view(self.images.frames(indices), self.images.preprocessing)

    def _keep(self, activations: Activations) -> None:
        self._stores = self._stores or [RowStore(len(self)) for _ in activations]
        for store, part in zip(self._stores, activations, strict=True):
            store.append(part.movedim(1, -1) if part.ndim == 4 else part)  # Stays channels-last.


def encode(
    images: ImageSet,
    encoder: Callable[[Tensor], Tensor],
    runtime: Runtime,
    title: str,
    view: View = whole,
) -> Tensor:
    """`[N, D]` features from a function of `[B, H, W, 3]` pixels."""
    parts = []
    with progress(title, len(images)) as advance:
        for indices in torch.arange(len(images)).split(runtime.inference_batch):
            parts.append(encoder(view(images.frames(indices), images.preprocessing)))
            advance(len(indices))
    return torch.cat(parts)


def batch_norms(modules: Sequence[nn.Module]) -> list[nn.BatchNorm2d]:
    return [m for module in modules for m in module.modules() if isinstance(m, nn.BatchNorm2d)]


@torch.no_grad()
def reestimate_norms(
    norms: Sequence[nn.BatchNorm2d], run: Callable[[Tensor], object], count: int, most: int = 1024
) -> None:
    """Replace BatchNorm statistics with those met while `run` takes batches of image indices."""
    if not norms:
        return
    momenta = [norm.momentum for norm in norms]
    chosen = torch.randperm(count)[:most]
    for step, indices in enumerate(chosen.tensor_split(max(len(chosen) // 32, 1))):
        for norm in norms:
            norm.train().momentum = 1 / (step + 1)
        run(indices)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.eval().momentum = momentum
