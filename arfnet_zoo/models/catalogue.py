"""Where the zoo's weights come from: trunks on the Hub, and the source checkpoints we ship."""

import json
from pathlib import Path
from typing import Any

from timm.data.constants import (
    IMAGENET_DEFAULT_MEAN,
    IMAGENET_DEFAULT_STD,
    OPENAI_CLIP_MEAN,
    OPENAI_CLIP_STD,
)

_PACKAGE = Path(__file__).parents[1]
# The wheel carries hub_configs inside the package; a checkout has it at the top level.
CHECKPOINTS = (_PACKAGE if (_PACKAGE / "hub_configs").is_dir() else _PACKAGE.parent) / "hub_configs"
CHANGES_FILE = "changes.safetensors"

_RESNET = {
    "num_classes": 1000,
    "input_size": (3, 224, 224),
    "pool_size": (7, 7),
    "crop_pct": 0.875,
    "interpolation": "bilinear",
    "mean": IMAGENET_DEFAULT_MEAN,
    "std": IMAGENET_DEFAULT_STD,
    "first_conv": "conv1",
    "classifier": "fc",
    "hf_hub_filename": "model.safetensors",
    "license": "bsd-3-clause",
}
_VIT = {
    "input_size": (3, 224, 224),
    "fixed_input_size": True,
    "interpolation": "bicubic",
    "first_conv": "patch_embed.proj",
}
_CLIP = {
    **_VIT,
    "num_classes": 0,
    "crop_pct": 1.0,
    "mean": OPENAI_CLIP_MEAN,
    "std": OPENAI_CLIP_STD,
    "classifier": "classifier",
    # One file holds both towers, so class names and guides need no second download.
    "hf_hub_filename": "open_clip_model.safetensors",
    "license": "mit",
}

TRUNKS: dict[str, dict[str, Any]] = {
    "arfnet50.tv_in1k": {
        **_RESNET,
        "hf_hub_id": "timm/resnet50.tv_in1k@78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    },
    "arfnet101.tv_in1k": {**_RESNET, "hf_hub_id": "timm/resnet101.tv_in1k"},
    "arfnet_vit_b16.augreg2_in21k_ft_in1k": {
        **_VIT,
        "hf_hub_id": "timm/vit_base_patch16_224.augreg2_in21k_ft_in1k"
        "@063c6c38a5d8510b2e57df480445e94b231dad2c",
        "hf_hub_filename": "model.safetensors",
        "num_classes": 1000,
        "crop_pct": 0.9,
        "mean": (0.5, 0.5, 0.5),
        "std": (0.5, 0.5, 0.5),
        "classifier": "head",
        "license": "apache-2.0",
    },
    "arfnet_clip_rn50.openai": {
        **_CLIP,
        "hf_hub_id": "timm/resnet50_clip.openai@ec3d92cf63a5f9d591f0d611b736895966c73076",
        "pool_size": (7, 7),
        "first_conv": "stem.conv1.conv",
    },
    "arfnet_clip_b32.openai": {
        **_CLIP,
        "hf_hub_id": "timm/vit_base_patch32_clip_224.openai"
        "@a6f597a30f7b82c51704746581f9a4e41421e878",
    },
}

# Stated here so that listing the zoo builds no model; a test checks them.
PARAMETERS = {
    "arfnet50": 26_510_104,
    "arfnet101": 45_502_232,
    "arfnet_vit_b16": 87_051_688,
    "arfnet_clip_rn50": 39_269_968,
    "arfnet_clip_b32": 88_333_760,
}


def trunk_config(architecture: str) -> dict[str, Any]:
    return next(config for name, config in TRUNKS.items() if name.startswith(f"{architecture}."))


def source_checkpoints() -> dict[str, dict[str, Any]]:
    """The `config.json` of each folder in `hub_configs`, by zoo name."""
    paths = sorted(CHECKPOINTS.glob("*/config.json"))
    return {path.parent.name: json.loads(path.read_text(encoding="utf-8")) for path in paths}


def pretrained_configs() -> dict[str, dict[str, Any]]:
    """A timm `pretrained_cfg` for every zoo name. The trunks come first, as the default tags."""
    configs = dict(TRUNKS)
    for name, config in source_checkpoints().items():
        names = config["label_names"]
        trunk = trunk_config(name.partition(".")[0])
        configs[name] = {**trunk, "num_classes": len(names), "label_names": names, "license": None}
    return configs
