"""The frozen foundation models that a method may consult."""

from dataclasses import dataclass, field
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.data.images import ImageSet, resize
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.engine.fast import finish_class_token_only, use_plain_attention
from arfnet_zoo.engine.feed import encode
from arfnet_zoo.models.catalogue import trunk_config
from arfnet_zoo.models.text import embed_names
from arfnet_zoo.models.weights import in_timm_names
from arfnet_zoo.system.distributed import broadcast
from arfnet_zoo.system.download import DownloadError, download, is_cached, read_weights
from arfnet_zoo.system.progress import log
from arfnet_zoo.system.runtime import Runtime

_SIZE = (224, 224)
_NAME_MARGIN = 0.015
# Names that describe nothing. Real names must fit the images better than these do.
NEUTRAL_NAMES = ["thing", "object", "class 1", "type b", "sample", "unknown", "image", "SKU-1832"]


@dataclass(frozen=True)
class Guide:
    """A timm model, and where its weights are. A CLIP also names the zoo's own architecture."""

    title: str
    model: str
    hub_id: str
    filename: str
    megabytes: int
    arguments: dict[str, Any] = field(default_factory=dict)
    architecture: str = ""

    def fetch(self) -> dict[str, Tensor]:
        if not is_cached(self.hub_id, self.filename):
            log.warning("Downloading the %s guide, %d MB, once.", self.title, self.megabytes)
        try:
            return read_weights(download(self.hub_id, self.filename))
        except DownloadError as error:
            raise DownloadError(
                f"{error} It is the {self.title} guide ({self.megabytes} MB); "
                "to do without, adapt with guides=() (--guides none)."
            ) from error

    @torch.no_grad()
    def features(self, images: ImageSet, runtime: Runtime) -> Tensor:
        """`[N, D]` unit-length features, on the CPU."""
        # Built without storage, since initialising weights takes longer than loading them.
        model: Any = timm.create_model(self.model, device="meta", **self.arguments)
        model.load_state_dict(in_timm_names(self.fetch(), model), assign=True)
        use_plain_attention(model.eval().to(runtime.device, runtime.dtype), runtime)
        finish_class_token_only(model)
        preprocessing = Preprocessing.from_config(model.pretrained_cfg)

        def encoder(frames: Tensor) -> Tensor:
            pixels = resize(frames, _SIZE, "bicubic").to(runtime.device).clamp(0, 255)
            return model(preprocessing.normalise(pixels).to(runtime.dtype)).float()

        features = encode(images, encoder, runtime, f"Consulting {self.title}")
        return F.normalize(features, dim=1).cpu()

    def name_embeddings(self, names: list[str], runtime: Runtime) -> Tensor:
        """`[K, D]` embeddings of names, to compare with a CLIP's features."""
        return embed_names(
            self.architecture, names, runtime.dtype if runtime.on_cpu else torch.float32
        )


def _clip(title: str, model: str, architecture: str, megabytes: int) -> Guide:
    trunk = trunk_config(architecture)
    return Guide(
        title, model, trunk["hf_hub_id"], trunk["hf_hub_filename"], megabytes, {}, architecture
    )


CLIPS = {
    "b32": _clip("CLIP", "vit_base_patch32_clip_quickgelu_224.openai", "arfnet_clip_b32", 605),
    "rn50": _clip("CLIP RN50", "resnet50_clip.openai", "arfnet_clip_rn50", 408),
}
GUIDES = {
    "dinov2": Guide(
        "DINOv2",
        "vit_small_patch14_dinov2.lvd142m",
        "timm/vit_small_patch14_dinov2.lvd142m@4610ca143709d58a633b6397a74412c2c3842454",
        "model.safetensors",
        88,
        {"img_size": _SIZE},
    ),
    "clip": CLIPS["b32"],
}


def name_cosines(features: Tensor, embeddings: Tensor) -> Tensor | None:
    """`[N, K]` cosines to the class names, whose embeddings come before those of `NEUTRAL_NAMES`.

    `None` if the names mean nothing here. CLIP would still label consistently, only not rightly.
    """
    cosines, neutral = (features @ embeddings.T).tensor_split([-len(NEUTRAL_NAMES)], 1)
    margin = float((cosines.amax(1) - neutral.amax(1)).median())
    return cosines if broadcast(margin) >= _NAME_MARGIN else None
