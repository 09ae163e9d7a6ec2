"""Which guides there are. Each gives image features, and those with `embed_text` read names too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor

from arfnet_zoo.guides import siglip
from arfnet_zoo.models.catalogue import trunk_config
from arfnet_zoo.models.text import embed_clip_text
from arfnet_zoo.system.download import DownloadError, download, is_cached, read_weights
from arfnet_zoo.system.errors import ZooError, listing
from arfnet_zoo.system.progress import log

SIZE = (224, 224)


@dataclass(frozen=True)
class Guide:
    """A timm model, and where its weights are.

    Attributes:
        embed_text: From texts and a `dtype` to unit-length embeddings like the model's output.
        prefix: What the image model's keys start with, in a file that holds a text model too.
    """

    title: str
    model: str
    hub_id: str
    megabytes: int
    filename: str = "model.safetensors"
    arguments: dict[str, Any] = field(default_factory=dict)
    embed_text: Callable[..., Tensor] | None = None
    prefix: str = ""

    def fetch(self) -> dict[str, Tensor]:
        if not is_cached(self.hub_id, self.filename):
            log.warning("Downloading the %s guide, %d MB, once.", self.title, self.megabytes)
        try:
            state = read_weights(download(self.hub_id, self.filename))
        except DownloadError as error:
            raise DownloadError(
                f"{error} It is the {self.title} guide ({self.megabytes} MB); "
                "to do without, pass guides=() (--guides none)."
            ) from error
        own = (key for key in state if key.startswith(self.prefix))
        return {key.removeprefix(self.prefix): state[key] for key in own}


def _dinov2(title: str, size: str, revision: str, megabytes: int) -> Guide:
    model = f"vit_{size}_patch14_dinov2.lvd142m"
    return Guide(title, model, f"timm/{model}@{revision}", megabytes, arguments={"img_size": SIZE})


def _clip(title: str, model: str, architecture: str, megabytes: int) -> Guide:
    trunk = trunk_config(architecture)
    embed_text = partial(embed_clip_text, architecture)
    return Guide(
        title, model, trunk["hf_hub_id"], megabytes, trunk["hf_hub_filename"], embed_text=embed_text
    )


CLIPS = {
    "b32": _clip("CLIP", "vit_base_patch32_clip_quickgelu_224.openai", "arfnet_clip_b32", 605),
    "rn50": _clip("CLIP RN50", "resnet50_clip.openai", "arfnet_clip_rn50", 408),
}
GUIDES = {
    "dinov2": _dinov2("DINOv2", "small", "4610ca143709d58a633b6397a74412c2c3842454", 88),
    "clip": CLIPS["b32"],
    "dinov2-base": _dinov2("DINOv2-base", "base", "4685c99dabffe5affac90bd99dbffd25801ae58d", 346),
    "siglip": Guide(
        "SigLIP",
        "vit_base_patch16_siglip_224.webli",
        siglip.HUB_ID,
        813,
        siglip.WEIGHTS,
        embed_text=siglip.embed_text,
        prefix="visual.trunk.",
    ),
}
DEFAULT_GUIDES = ("dinov2", "clip")


def choose_guides(asked: Sequence[str], usable: Sequence[str], user: str) -> tuple[str, ...]:
    """The guides that were asked for, once each and in a fixed order."""
    asked = [asked] if isinstance(asked, str) else asked
    if unknown := [guide for guide in asked if guide not in usable]:
        raise ZooError(
            f"{user} cannot use the guide {listing(unknown)}; it takes {listing(usable) or 'none'}."
        )
    return tuple(guide for guide in usable if guide in asked)
