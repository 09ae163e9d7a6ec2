"""Tiny models and a tiny domain shift, so that most tests need no download."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from arfnet_zoo import configure

SIDE = 32
CLASSES = {"blue": (70, 70, 170), "green": (70, 170, 70), "red": (170, 70, 70)}
_VIT = {"img_size": SIDE, "patch_size": 8, "embed_dim": 64, "depth": 4, "num_heads": 2}
_SMALL = {
    "arfnet50": {"layers": (1, 1, 1, 1), "channels": (16, 16, 32, 32), "zero_init_last": False},
    "arfnet_vit_b16": _VIT,
    "arfnet_clip_b32": _VIT,
    "resnet18": {"layers": (1, 1, 1, 1), "channels": (16, 16, 32, 64), "zero_init_last": False},
    "vit_tiny_patch16_224": _VIT,
    "deit_tiny_distilled_patch16_224": _VIT,
    "convnext_atto": {"depths": (1, 1, 1, 1), "dims": (16, 16, 32, 64), "ls_init_value": 0.1},
}
# The cast that misleads each model on about a fifth of the images.
SHIFT = {
    "arfnet50": 1,
    "resnet18": 1.1,
    "arfnet_vit_b16": 1.4,
    "vit_tiny_patch16_224": 1.4,
    "arfnet_clip_b32": 1.62,
    "convnext_atto": 1.62,
}


def tiny(name="arfnet50", **arguments):
    torch.manual_seed(0)
    model = timm.create_model(name, **_SMALL.get(name, {}) | arguments)
    return configure(model, input_size=SIDE).eval()


def write_domain(folder, *, shifted, counts=(24, 24, 24)):
    """Noisy patches of three colours. `shifted` scales a red cast that misleads a model."""
    chance = np.random.default_rng(int(shifted > 0))
    for (name, colour), count in zip(CLASSES.items(), counts, strict=True):
        for number in range(count):
            cast = np.array([56, -16, -16]) * chance.uniform(0.6, 1.0) * shifted
            pixels = colour + cast + chance.normal(0, 6, 3) + chance.normal(0, 12, (40, 40, 3))
            (folder / name).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            image.save(folder / name / f"{name}-{number}.png")
    return folder


def write_strays(folder, count=12):
    """Coarse random patterns, which are like no class."""
    chance = np.random.default_rng(2)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image = Image.fromarray(255 * chance.integers(0, 2, (10, 10, 3), np.uint8))
        image.resize((40, 40), Image.Resampling.NEAREST).save(folder / f"stray-{number}.png")
    return folder


def fill_in(file):
    """Answer a labels file from the images' class folders, and return its rows as they were."""
    rows = list(csv.DictReader(Path(file).read_text().splitlines()))
    lines = [f"{r['path']},{Path(r['path']).parent.name},{r['suggestion']}\n" for r in rows]
    Path(file).write_text("path,label,suggestion\n" + "".join(lines))
    return rows


def weights(model):
    return {key: value.clone() for key, value in model.state_dict().items()}


def same_weights(first, second):
    first, second = (x if isinstance(x, dict) else x.state_dict() for x in (first, second))
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


@torch.no_grad()
def logits(model, side=SIDE):
    return model(torch.randn(2, 3, side, side, generator=torch.Generator().manual_seed(1)))


def python(*arguments, **options):
    """Run a fresh interpreter and return what it printed."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def compiled(function, **options):
    if torch.__version__ < "2.10":
        pytest.skip("torch.compile needs torch 2.10 on this Python")
    return torch.compile(function, backend="eager", **options)
