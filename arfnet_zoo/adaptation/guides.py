"""The frozen foundation models that a method may consult."""

from dataclasses import dataclass, field
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.models.vision_transformer import checkpoint_filter_fn
from torch import Tensor

from arfnet_zoo.data.images import ImageSet, resize
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.data.views import uncropped
from arfnet_zoo.download import DownloadError, download, is_cached, read_weights
from arfnet_zoo.engine.fast import use_plain_attention
from arfnet_zoo.engine.feed import encode
from arfnet_zoo.models.catalogue import trunk_config
from arfnet_zoo.models.text import embed_names
from arfnet_zoo.progress import log
from arfnet_zoo.runtime import Runtime

_SIZE = (224, 224)
_CLIP = "arfnet_clip_b32"


@dataclass(frozen=True)
class Guide:
    """A timm vision transformer, and where its weights are."""

    title: str
    model: str
    hub_id: str
    filename: str
    megabytes: int
    arguments: dict[str, Any] = field(default_factory=dict)

    def fetch(self) -> dict[str, Tensor]:
        if not is_cached(self.hub_id, self.filename):
            log.warning("Downloading the %s guide, %d MB, once.", self.title, self.megabytes)
        try:
            return read_weights(download(self.hub_id, self.filename))
        except DownloadError as error:
            raise DownloadError(
                f"The {self.title} guide ({self.megabytes} MB) is not cached and could not be "
                "downloaded; connect to the Hub once, or adapt with guides=() (--guides none)."
            ) from error

    @torch.no_grad()
    def features(self, images: ImageSet, runtime: Runtime) -> Tensor:
        """`[N, D]` unit-length features, on the CPU."""
        # Built without storage, since initialising weights takes longer than loading them.
        model: Any = timm.create_model(self.model, device="meta", **self.arguments)
        model.load_state_dict(checkpoint_filter_fn(self.fetch(), model), assign=True)
        use_plain_attention(model.eval().to(runtime.device, runtime.dtype), runtime)
        preprocessing = Preprocessing.from_config(model.pretrained_cfg)

        def encoder(frames: Tensor) -> Tensor:
            pixels = resize(frames, _SIZE, "bicubic").to(runtime.device).clamp(0, 255)
            return model(preprocessing.normalise(pixels).to(runtime.dtype)).float()

        features = encode(images, encoder, runtime, f"Consulting {self.title}", uncropped)
        return F.normalize(features, dim=1).cpu()


GUIDES = {
    "dinov2": Guide(
        "DINOv2",
        "vit_small_patch14_dinov2.lvd142m",
        "timm/vit_small_patch14_dinov2.lvd142m@4610ca143709d58a633b6397a74412c2c3842454",
        "model.safetensors",
        88,
        {"img_size": _SIZE},
    ),
    "clip": Guide(
        "CLIP",
        "vit_base_patch32_clip_quickgelu_224.openai",
        trunk_config(_CLIP)["hf_hub_id"],
        trunk_config(_CLIP)["hf_hub_filename"],
        605,
    ),
}


def name_embeddings(names: list[str], runtime: Runtime) -> Tensor:
    """`[K, D]` embeddings of class names, to compare with the CLIP guide's features."""
    return embed_names(_CLIP, names, runtime.dtype if runtime.on_cpu else torch.float32)
