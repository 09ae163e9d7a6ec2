"""The zoo's entries in timm's registry, which lists them under this module's name."""

from functools import partial
from typing import Any

from timm.layers import LayerNorm
from timm.models import (
    build_model_with_cfg,
    generate_default_cfgs,
    register_model,
    resolve_pretrained_cfg,
)
from timm.models.resnet import Bottleneck
from torch import nn

from arfnet_zoo.models.catalogue import pretrained_configs
from arfnet_zoo.models.clip import ARFClipResNet, ARFClipVisionTransformer
from arfnet_zoo.models.trunks import ARFResNet, ARFVisionTransformer
from arfnet_zoo.models.weights import complete_state
from arfnet_zoo.system.download import download, read_weights

default_cfgs = generate_default_cfgs(dict(pretrained_configs()))

_VIT_BASE = {"embed_dim": 768, "depth": 12, "num_heads": 12}


def _create(cls: type[nn.Module], name: str, pretrained: bool, **kwargs: Any) -> nn.Module:
    config = resolve_pretrained_cfg(
        name, kwargs.get("pretrained_cfg"), kwargs.get("pretrained_cfg_overlay")
    )
    from_trunk = not (config.source or config.file or config.state_dict)
    if pretrained and from_trunk and config.hf_hub_id and config.hf_hub_filename:
        # timm would fetch the same file, but pass on a failure without its remedy.
        read_weights(download(config.hf_hub_id, config.hf_hub_filename, kwargs.get("cache_dir")))
    every_map = 3 if issubclass(cls, ARFVisionTransformer) else (0, 1, 2, 3, 4)
    features = {"feature_cls": "getter", "out_indices": kwargs.pop("out_indices", every_map)}
    return build_model_with_cfg(
        cls, name, pretrained, pretrained_filter_fn=complete_state, feature_cfg=features, **kwargs
    )


@register_model
def arfnet50(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ARFNet on ResNet-50."""
    trunk = {"block": Bottleneck, "layers": (3, 4, 6, 3)}
    return _create(ARFResNet, "arfnet50", pretrained, **(trunk | kwargs))


@register_model
def arfnet101(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ARFNet on ResNet-101."""
    trunk = {"block": Bottleneck, "layers": (3, 4, 23, 3)}
    return _create(ARFResNet, "arfnet101", pretrained, **(trunk | kwargs))


@register_model
def arfnet_vit_b16(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ARFNet on ViT-B/16."""
    trunk = {**_VIT_BASE, "patch_size": 16}
    return _create(ARFVisionTransformer, "arfnet_vit_b16", pretrained, **(trunk | kwargs))


@register_model
def arfnet_clip_rn50(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ARFNet on the ResNet-50 image tower of OpenAI's CLIP."""
    return _create(ARFClipResNet, "arfnet_clip_rn50", pretrained, **({"img_size": 224} | kwargs))


@register_model
def arfnet_clip_b32(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """ARFNet on the ViT-B/32 image tower of OpenAI's CLIP."""
    trunk = {
        **_VIT_BASE,
        "patch_size": 32,
        "pre_norm": True,
        "norm_layer": partial(LayerNorm, eps=1e-5),
        "act_layer": "quick_gelu",
    }
    return _create(ARFClipVisionTransformer, "arfnet_clip_b32", pretrained, **(trunk | kwargs))
