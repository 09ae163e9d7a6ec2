"""What a guide makes of images and of class names."""

from functools import partial
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.models import VisionTransformer
from torch import Tensor

from arfnet_zoo.data.images import ImageSet, resize
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.engine.fast import use_plain_attention
from arfnet_zoo.engine.feed import encode
from arfnet_zoo.guides.registry import SIZE, Guide
from arfnet_zoo.models.text import embed_names
from arfnet_zoo.models.weights import in_timm_names
from arfnet_zoo.system.runtime import Runtime

# Names that describe nothing. Real names must fit the images better than these do.
NEUTRAL_NAMES = ["thing", "object", "class 1", "type b", "sample", "unknown", "image", "SKU-1832"]


@torch.no_grad()
def image_features(
    guide: Guide, images: ImageSet, runtime: Runtime, rows: Tensor | None = None
) -> Tensor:
    """`[N, D]` unit-length features, in half precision on the CPU.

    They are the guide's embedding, then a ViT's mean patch token, which keeps the texture that
    tells specialist classes apart. The guide sees the model's own crop, which is all that a
    user's loader holds.
    """
    # Built without storage, since initialising weights takes longer than loading them.
    model: Any = timm.create_model(guide.model, device="meta", **guide.arguments)
    model.load_state_dict(in_timm_names(guide.fetch(), model), assign=True)
    use_plain_attention(model.eval().to(runtime.device, runtime.dtype), runtime)
    preprocessing = Preprocessing.from_config(model.pretrained_cfg)

    def encoder(frames: Tensor) -> Tensor:
        pixels = resize(images.preprocessing.centre(frames), SIZE, "bicubic")
        batch = preprocessing.normalise(pixels.to(runtime.device).clamp(0, 255))
        tokens = model.forward_features(batch.to(runtime.dtype))
        parts = [model.forward_head(tokens).float()]
        if isinstance(model, VisionTransformer):
            parts.append(tokens[:, model.num_prefix_tokens :].float().mean(1))
        return F.normalize(torch.cat([F.normalize(part) for part in parts], 1)).half()

    return encode(images, encoder, runtime, f"Consulting {guide.title}", rows).cpu()


def name_embeddings(guide: Guide, names: list[str], runtime: Runtime) -> Tensor:
    """`[K, D]` embeddings of the class names, followed by those of `NEUTRAL_NAMES`."""
    assert guide.embed_text is not None
    dtype = runtime.dtype if runtime.on_cpu else torch.float32
    return embed_names(partial(guide.embed_text, dtype=dtype), names + NEUTRAL_NAMES)


def name_cosines(features: Tensor, embeddings: Tensor) -> tuple[Tensor, float]:
    """`[N, K]` cosines to the class names, and the median lead of the best over neutral names.

    Names that mean nothing have no lead. They would still label consistently, only not rightly.
    """
    embedded = F.normalize(features[:, : embeddings.shape[1]].float())
    cosines, neutral = (embedded @ embeddings.T).tensor_split([-len(NEUTRAL_NAMES)], 1)
    return cosines, float((cosines.amax(1) - neutral.amax(1)).median())
