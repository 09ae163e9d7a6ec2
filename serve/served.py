"""One model as the server holds it. Once made, it runs on the inference thread alone."""

import functools
import hashlib
import statistics
import time
from typing import Any

import torch
from torch import Tensor, nn

from arfnet_zoo.engine.network import Network
from arfnet_zoo.inference.gradcam import grad_cam
from arfnet_zoo.inference.predicting import Predictor
from arfnet_zoo.models.exported import ExportedModel
from arfnet_zoo.report.figures import thumbnail
from arfnet_zoo.system.errors import ZooError

from .schemas import ModelInfo

_PICTURE_SIDE = 224
_DIGEST_LENGTH = 16
_TIMINGS = 3


class Served:
    def __init__(self, name: str, model: nn.Module) -> None:
        self.name = name
        self.predictor = Predictor(model)
        self.is_warm = False
        self.model = model
        exported = isinstance(model, ExportedModel)
        record, averages = getattr(model, "adaptation", None), self.predictor.averages
        own = "bf16" if self.predictor.runtime.dtype == torch.bfloat16 else "fp32"
        self.info = ModelInfo(
            name=name,
            weights=_digest(model),
            runtime="onnx" if exported else "pytorch",
            precision=model.precision if isinstance(model, ExportedModel) else own,
            classes=self.predictor.names,
            input_size=list(self.predictor.preprocessing.input_size),
            adapted=None if exported else bool(record and not record.kept_source),
            recorded_unfamiliar_share=float(averages.unfamiliar_share) if averages else None,
        )

    @property
    def batch_sizes(self) -> list[int]:
        """Kernels are prepared anew for each batch size, so only these few are ever run."""
        return [2**n for n in range(self.predictor.batch_size.bit_length())]

    def use_if_faster(self, export: ExportedModel) -> None:
        """Time both runtimes in turns, and answer with the faster from now on."""
        rivals = self.predictor, Predictor(export)
        rounds = [[_seconds_an_image(rival) for rival in rivals] for _ in range(_TIMINGS)]
        own, other = map(min, zip(*rounds, strict=True))
        if other < own:
            self.predictor = rivals[1]
            self.info = self.info.model_copy(update={"runtime": "onnx", "precision": "fp32"})

    def warm_up(self, batch_size: int) -> None:
        blank = _blank(self.predictor, batch_size)
        if not self.predictor.classify(blank)[0].probabilities.isfinite().all():
            raise ZooError("The model's scores are not numbers; its weights are damaged.")

    def pictures(self, frame: Tensor, label: int) -> dict[str, Any]:
        """What the model saw, alone and under the Grad-CAM map of a class."""
        pixels = self.predictor.preprocessing.centre(frame[None])
        maps = grad_cam(self._network, pixels, torch.tensor([label])) if self._network else None
        return {
            "image": thumbnail(pixels[0], side=_PICTURE_SIDE),
            "heatmap": None if maps is None else thumbnail(pixels[0], maps[0], _PICTURE_SIDE),
        }

    @functools.cached_property
    def _network(self) -> Network | None:
        """A copy that gives gradients. Most servers are never asked for a map, and make none."""
        if isinstance(self.model, ExportedModel):
            return None
        try:
            return Network(self.model, self.predictor.preprocessing, self.predictor.runtime)
        except ZooError:  # It does not end in a linear classifier.
            return None


def _blank(predictor: Predictor, count: int) -> Tensor:
    return torch.zeros(count, *predictor.preprocessing.size, 3, dtype=torch.uint8)


def _seconds_an_image(predictor: Predictor) -> float:
    """The mean of an idle server's lone image and a busy one's full batch."""
    times = []
    for count in (1, predictor.batch_size):
        started = time.perf_counter()
        predictor.classify(_blank(predictor, count))
        times.append((time.perf_counter() - started) / count)
    return statistics.mean(times)


def _digest(model: nn.Module) -> str:
    """The same for the same weights, on any machine and however they were loaded."""
    if isinstance(model, ExportedModel):
        return model.digest[:_DIGEST_LENGTH]
    digest = hashlib.sha256()
    for _, tensor in sorted(model.state_dict().items()):
        if isinstance(tensor, Tensor):
            digest.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:_DIGEST_LENGTH]
