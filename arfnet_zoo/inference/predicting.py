"""Classifying images."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import torch
from torch import Tensor, nn

from arfnet_zoo.data.files import Item, Items, expand
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.data.reader import FrameReader, ImageLoader, check_readable
from arfnet_zoo.engine.fast import inference_copy
from arfnet_zoo.models.exported import ExportedModel
from arfnet_zoo.models.finite import REMEDY
from arfnet_zoo.models.metadata import class_names, preprocessing_of
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError, explain_full_gpu
from arfnet_zoo.system.progress import progress
from arfnet_zoo.system.runtime import Runtime

# Below this many images, making the fast copy of a model takes longer than it saves.
_WORTH_A_COPY = 16
# ONNX Runtime gains nothing from larger batches, whose activations overflow the cache.
_ONNX_BATCH = 4
_ROUND = 2048


@dataclass(frozen=True)
class Prediction:
    """The likeliest class of one image. `top` pairs the likeliest few with their scores."""

    path: Path | None
    label: str
    score: float
    top: list[tuple[str, float]]


class Predictor:
    """A model made ready to classify frames, as it was when the predictor was built."""

    @explain_full_gpu()
    def __init__(self, model: nn.Module, *, fast: bool = True) -> None:
        self.names = class_names(model)
        self.preprocessing = preprocessing_of(model)
        self._model = model
        if isinstance(model, ExportedModel):
            self.runtime = Runtime(torch.device("cpu"), torch.float32)
        elif fast or any(module.training for module in model.modules()):
            self.runtime = Runtime.detect()
            self._model = inference_copy(model, self.preprocessing, self.runtime)
        else:
            weight = next(model.parameters())
            self.runtime = Runtime(weight.device, weight.dtype)
        exported = isinstance(model, ExportedModel)
        self.batch_size = _ONNX_BATCH if exported else self.runtime.inference_batch

    @explain_full_gpu()
    @torch.inference_mode()
    def probabilities(self, frames: Tensor) -> Tensor:
        """`[B, K]` probabilities for `[B, H, W, 3]` frames."""
        pixels = self.preprocessing.centre(frames).to(self.runtime.device)
        batch = self.preprocessing.normalise(pixels).to(self.runtime.dtype)
        probabilities = self._model(batch).float().softmax(1).cpu()
        if probabilities.isnan().any():
            raise ZooError(f"The model's scores are NaN, so its weights are damaged; {REMEDY}.")
        return probabilities

    def top(self, probabilities: Tensor, count: int) -> list[tuple[str, float]]:
        """The likeliest classes of one image, best first."""
        scores, indices = probabilities.topk(min(count, len(self.names)))
        return [(self.names[i], s) for i, s in zip(indices.tolist(), scores.tolist(), strict=True)]


def predict(model: nn.Module, images: Items, *, top_k: int = 5) -> list[Prediction]:
    """Classify a folder, paths or PIL images, in order. Unreadable files are named and skipped."""
    return list(stream_predictions(model, images, top_k=top_k))


def stream_predictions(model: nn.Module, images: Items, *, top_k: int = 5) -> Iterator[Prediction]:
    """`predict`, one image at a time and in bounded memory."""
    if top_k < 1:
        raise ZooError(f"top_k is {top_k}; it must be at least 1.")
    items = expand(images.items if isinstance(images, ImageLoader) else images)
    # A generator of PIL images may be too large to hold, so only that is left uncounted.
    counted = None if isinstance(images, Iterator) else list(items)
    total = None if counted is None else len(counted)
    predictor = Predictor(model, fast=total is None or total >= _WORTH_A_COPY)
    count = 0
    skipped: list[str] = []
    with progress("Predicting", total) as advance:
        for prediction in _shared(predictor, counted or items, top_k, skipped):
            yield prediction
            count += 1
            advance(1)
    check_readable(count, list(chain(*distributed.all_gather(skipped))))


def _shared(
    predictor: Predictor, items: Iterable[Item], top_k: int, skipped: list[str]
) -> Iterator[Prediction]:
    """Each process of a group takes its share of a round of images, and all get every result."""
    if distributed.size() == 1:
        yield from _classify(predictor, items, top_k, skipped)
        return
    remaining = iter(items)
    while some := list(islice(remaining, _ROUND * distributed.size())):
        own = list(_classify(predictor, distributed.share(some), top_k, skipped))
        yield from chain(*distributed.all_gather(own))


def _classify(
    predictor: Predictor, items: Iterable[Item], top_k: int, skipped: list[str]
) -> Iterator[Prediction]:
    reader = FrameReader(items, predictor.preprocessing, predictor.batch_size)
    for batch, frames in reader:
        for item, probabilities in zip(batch, predictor.probabilities(frames), strict=True):
            top = predictor.top(probabilities, top_k)
            yield Prediction(item if isinstance(item, Path) else None, *top[0], top)
    skipped += reader.skipped


def image_loader(
    images: Items, model: nn.Module | None = None, *, batch_size: int = 64, shuffle: bool = False
) -> ImageLoader:
    """Batches of images prepared for `model`, or for `arfnet50` if none is given."""
    preprocessing = Preprocessing() if model is None else preprocessing_of(model)
    return ImageLoader(images, preprocessing, batch_size, shuffle)
