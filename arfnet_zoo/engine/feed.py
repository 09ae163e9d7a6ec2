"""Taking a set of images through the network, with the frozen stages computed only once."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from arfnet_zoo.data.images import ImageSet
from arfnet_zoo.data.store import RowStore
from arfnet_zoo.data.views import DRAWS, View, whole
from arfnet_zoo.engine.network import Network, Output
from arfnet_zoo.engine.resuming import Step
from arfnet_zoo.engine.stages import Activations
from arfnet_zoo.system import distributed
from arfnet_zoo.system.progress import log, progress
from arfnet_zoo.system.runtime import Runtime

_CACHED_BATCH = 32


class Feed:
    """One view of the images. With frozen stages, each image's view is drawn once and kept."""

    def __init__(self, network: Network, images: ImageSet, view: View = whole) -> None:
        self.network = network
        self.images = images
        self._view = view
        self._draws = torch.rand(len(images), DRAWS)
        self._stores: list[RowStore] = []
        self._own = images.own()
        if network.frozen:
            with progress("Caching the frozen stages", len(self._own)) as advance:
                for indices in self._own.split(network.runtime.inference_batch):
                    self._keep(network.activations(self._pixels(indices)))
                    advance(len(indices))

    def __len__(self) -> int:
        return len(self.images)

    def __call__(self, indices: Tensor, network: Network | None = None) -> Output:
        """The output of the feed's network, or of another that has the same frozen stages."""
        if not self._stores:
            self._draws[indices] = torch.rand(len(indices), DRAWS)
        run = partial(self._run, network or self.network)
        logits, features, *descriptors = distributed.gather_rows(run, indices, self.images.owners)
        return Output(logits, features, descriptors)

    @torch.no_grad()
    def outputs(self) -> Output:
        """The network's current output for every image."""
        size = max(self.network.runtime.inference_batch, _CACHED_BATCH if self._stores else 0)
        run = partial(self._run, self.network)
        logits, features, *descriptors = _over_all(
            self.images, torch.arange(len(self)), run, size, "Scoring"
        )
        return Output(logits, features, descriptors)

    def _run(self, network: Network, indices: Tensor) -> list[Tensor]:
        output = network(self._activations(indices) if self._stores else self._pixels(indices))
        return [output.logits, output.features, *output.descriptors]

    def _activations(self, indices: Tensor) -> Activations:
        rows = torch.searchsorted(self._own, indices.contiguous())
        parts = (store[rows].to(self.network.runtime.device) for store in self._stores)
        return tuple(part.movedim(-1, 1) if part.ndim == 4 else part for part in parts)

    def _pixels(self, indices: Tensor) -> Tensor:
        frames = self.images.frames(indices)
        return self._view(frames, self.images.preprocessing, self._draws[indices])

    def _keep(self, activations: Activations) -> None:
        self._stores = self._stores or [RowStore(len(self._own)) for _ in activations]
        for store, part in zip(self._stores, activations, strict=True):
            store.append(part.movedim(1, -1) if part.ndim == 4 else part)  # Stays channels-last.


def encode(
    images: ImageSet,
    encoder: Callable[[Tensor], Tensor],
    runtime: Runtime,
    title: str,
    rows: Tensor | None = None,
) -> Tensor:
    """`[N, D]` features of all the images, or of `rows`, from a function of `[B, H, W, 3]` frames.

    Exact copies are encoded once. `title` also names the step, for resuming.
    """
    step = Step(title)
    if saved := step.saved():
        log.info("%s: resuming with the saved result", title)
        return saved["features"].to(runtime.device)
    originals = images.originals() if rows is None else images.originals()[rows]
    distinct, copies = originals.unique(return_inverse=True)

    def work(indices: Tensor) -> list[Tensor]:
        return [encoder(images.frames(indices))]

    (features,) = _over_all(images, distinct, work, runtime.inference_batch, title)
    features = features if torch.equal(distinct, originals) else features[copies]
    step.save({"features": features})
    return features


def _over_all(
    images: ImageSet,
    rows: Tensor,
    work: Callable[[Tensor], list[Tensor]],
    batch_size: int,
    title: str,
) -> Sequence[Tensor]:
    """Tables with a row of `work`'s results for each of the images at `rows`."""

    def in_batches(indices: Tensor) -> list[Tensor]:
        # Filled in place: small results left between large activations fragment the heap.
        tables: list[Tensor] = []
        with progress(title, len(indices)) as advance:
            for start in range(0, len(indices), batch_size):
                parts = work(indices[start : start + batch_size])
                tables = tables or [p.new_empty(len(indices), *p.shape[1:]) for p in parts]
                for table, part in zip(tables, parts, strict=True):
                    table[start : start + batch_size] = part
                advance(len(parts[0]))
        return tables

    return distributed.gather_rows(in_batches, rows, images.owners)


def batch_norms(modules: Sequence[nn.Module]) -> list[nn.BatchNorm2d]:
    return [m for module in modules for m in module.modules() if isinstance(m, nn.BatchNorm2d)]


@torch.no_grad()
def reestimate_norms(modules: Sequence[nn.Module], feed: Feed, most: int = 1024) -> None:
    """Replace the modules' BatchNorm statistics with those of a sample of the feed."""
    if not (norms := batch_norms(modules)):
        return
    momenta = [norm.momentum for norm in norms]
    batches = max(min(len(feed), most) // (_CACHED_BATCH * distributed.size()), 1)
    for step, indices in enumerate(feed.images.shuffled_batches(batches, most)):
        for norm in norms:
            norm.train().momentum = 1 / (step + 1)
        feed(indices)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.eval().momentum = momentum
    distributed.average(buffer for norm in norms for buffer in norm.buffers())
