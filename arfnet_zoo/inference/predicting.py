"""Classifying images."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from arfnet_zoo.data.files import Items
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.data.reader import ImageLoader, Sample, check_readable, frame_batches
from arfnet_zoo.data.samples import Samples, Source
from arfnet_zoo.engine.fast import inference_copy
from arfnet_zoo.inference.display import html_table
from arfnet_zoo.inference.drift import Drift, Tally
from arfnet_zoo.inference.familiarity import averages_of
from arfnet_zoo.models.classifier import Classifier
from arfnet_zoo.models.exported import ExportedModel
from arfnet_zoo.models.features import with_features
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
_ROWS_SHOWN = 20


@dataclass(frozen=True)
class Prediction:
    """The likeliest class of one image. `top` pairs the likeliest few with their scores.

    Attributes:
        unfamiliar: Whether the image is unlike those that the model was last trained on or adapted
            to; `None` if the model has no record of them.
        position: Counts the input's images from 0, unreadable ones included.
    """

    path: Path | None
    label: str
    score: float
    top: list[tuple[str, float]]
    unfamiliar: bool | None = field(default=None, kw_only=True)
    position: int = field(default=0, compare=False, repr=False, kw_only=True)


class Predictions(list[Prediction]):
    """A list that a notebook shows as a table.

    Attributes:
        drift: How the images compare with the model's own; `None` if it has no record of those.
    """

    drift: Drift | None = None

    def _repr_html_(self) -> str:
        headings = ["image", "label", "score", *["unfamiliar"] * bool(self.drift)]
        rows = [
            [p.path or p.position, p.label, f"{p.score:.3f}", p.unfamiliar][: len(headings)]
            for p in self[:_ROWS_SHOWN]
        ]
        caption = f"The first {len(rows)} of {len(self):,} predictions" * (len(rows) < len(self))
        return html_table(headings, rows, caption)


class Classified(NamedTuple):
    """One image's `[K]` probabilities, and its flag as in `Prediction`."""

    probabilities: Tensor
    unfamiliar: bool | None


class Predictor:
    """A model made ready to classify frames, as it was when the predictor was built."""

    @explain_full_gpu()
    def __init__(self, model: nn.Module, *, fast: bool = True) -> None:
        self.names = class_names(model)
        self.preprocessing = preprocessing_of(model)
        self.averages = averages_of(model)
        self._exported = model if isinstance(model, ExportedModel) else None
        self._model: nn.Module = Classifier(model)
        if self._exported:
            self.runtime = Runtime(torch.device("cpu"), torch.float32)
        elif fast or any(module.training for module in model.modules()):
            self.runtime = Runtime.detect()
            self._model = inference_copy(model, self.preprocessing, self.runtime)
        else:
            weight = next(model.parameters())
            self.runtime = Runtime(weight.device, weight.dtype)
        self.batch_size = _ONNX_BATCH if self._exported else self.runtime.inference_batch

    @classmethod
    def for_count(cls, model: nn.Module, count: int | None) -> Predictor:
        return cls(model, fast=count is None or count >= _WORTH_A_COPY)

    @explain_full_gpu()
    @torch.inference_mode()
    def classify(self, frames: Tensor) -> list[Classified]:
        """An answer for each of `[B, H, W, 3]` frames."""
        pixels = self.preprocessing.centre(frames).to(self.runtime.device)
        logits, flags = self._run(self.preprocessing.normalise(pixels).to(self.runtime.dtype))
        probabilities = logits.float().softmax(1).cpu()
        if probabilities.isnan().any():
            raise ZooError(f"The model's scores are NaN, so its weights are damaged; {REMEDY}.")
        return list(map(Classified, probabilities, flags, strict=True))

    def _run(self, batch: Tensor) -> tuple[Tensor, list[bool | None]]:
        if self.averages is None:
            return self._model(batch), [None] * len(batch)
        logits, features = (
            self._exported.outputs(batch) if self._exported else with_features(self._model, batch)
        )
        return logits, self.averages.flags(features.cpu(), logits.float().cpu()).tolist()

    def top(self, probabilities: Tensor, count: int) -> list[tuple[str, float]]:
        """The likeliest classes of one image, best first."""
        scores, indices = probabilities.topk(min(count, len(self.names)))
        return [(self.names[i], s) for i, s in zip(indices.tolist(), scores.tolist(), strict=True)]


def predict(model: nn.Module, images: Source, *, top_k: int = 5) -> Predictions:
    """Classify images, in order. Unreadable ones are named and skipped.

    `images` is a folder, path, PIL image, array or bytes; or a list, data set or loader of them.
    """
    tally = Tally(model)
    predictions = Predictions(tally.counting(stream_predictions(model, images, top_k=top_k)))
    predictions.drift = tally.drift()
    return predictions


def stream_predictions(model: nn.Module, images: Source, *, top_k: int = 5) -> Iterator[Prediction]:
    """`predict`, one image at a time and in bounded memory."""
    if top_k < 1:
        raise ZooError(f"top_k is {top_k}; it must be at least 1.")
    samples = Samples(images, preprocessing_of(model))
    predictor = Predictor.for_count(model, samples.count)
    # A loader may shuffle or shard, so its batches need not be the same in every process.
    is_alone = distributed.size() == 1 or isinstance(images, DataLoader)
    count = 0
    skipped: list[str] = []
    with progress("Predicting", samples.count) as advance:
        for prediction in (_classify if is_alone else _shared)(predictor, samples, top_k, skipped):
            yield prediction
            count += 1
            advance(1)
    check_readable(count, list(chain(*distributed.all_gather(skipped))))


def _shared(
    predictor: Predictor, samples: Iterable[Sample], top_k: int, skipped: list[str]
) -> Iterator[Prediction]:
    """Each process of a group takes its share of a round of images, and all get every result."""
    remaining = iter(samples)
    while some := list(islice(remaining, _ROUND * distributed.size())):
        own = list(_classify(predictor, distributed.share(some), top_k, skipped))
        yield from chain(*distributed.all_gather(own))


def _classify(
    predictor: Predictor, samples: Iterable[Sample], top_k: int, skipped: list[str]
) -> Iterator[Prediction]:
    batches = frame_batches(samples, predictor.preprocessing, predictor.batch_size, skipped)
    for batch, frames in batches:
        for sample, (scores, flag) in zip(batch, predictor.classify(frames), strict=True):
            top = predictor.top(scores, top_k)
            yield Prediction(sample.path, *top[0], top, unfamiliar=flag, position=sample.position)


def image_loader(
    images: Items, model: nn.Module | None = None, *, batch_size: int = 64, shuffle: bool = False
) -> ImageLoader:
    """Batches of images prepared for `model`, or for `arfnet50` if none is given."""
    preprocessing = Preprocessing() if model is None else preprocessing_of(model)
    return ImageLoader(images, preprocessing, batch_size, shuffle)
