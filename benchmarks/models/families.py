"""One small model of every timm family, with random weights, through adapt, save, load and predict.

python -m benchmarks.models.families [FAMILY...]

A line is printed for each family as it ends. A pass means that the default method, given labels,
and then SHOT each changed the weights, and that the reloaded model has those weights and gives the
probabilities that timm's forward pass does.
"""

import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from arfnet_zoo import ZooError, adapt, configure, image_loader, load, predict, save
from arfnet_zoo.engine.network import Network
from arfnet_zoo.models.metadata import has_fixed_size, preprocessing_of
from arfnet_zoo.system.runtime import Runtime

SIZES = "test|zepto|atto|femto|pico|nano|xxs|xxtiny|xs|tiny|_ti|_t\\d?$|b0|a0|s0|m0|small|_s|base"
SIDES = (64, 96, 128, 84)
CANDIDATES = 4


def size(name):
    return sum(p.numel() for p in timm.create_model(name, device="meta").parameters())


def smallest(family):
    """Of the few whose names sound smallest, the one with the fewest parameters."""

    def rank(name):
        words = [i for i, word in enumerate(SIZES.split("|")) if re.search(word, name)]
        return min(words, default=99), [int(number) for number in re.findall(r"\d+", name)]

    return min(sorted(timm.list_models(module=family), key=rank)[:CANDIDATES], key=size)


@torch.no_grad()
def create(name):
    """The model at the least input size at which timm runs it."""
    torch.manual_seed(0)
    # Two families have only large transformers, which would not fit in a laptop's memory.
    arguments = {"num_classes": 3} | ({"depth": 4} if size(name) > 150e6 else {})
    model = timm.create_model(name, **arguments).eval()
    for side in SIDES:
        try:
            small = model
            if has_fixed_size(model):
                small = timm.create_model(name, img_size=side, **arguments).eval()
            small(torch.zeros(2, 3, side, side))
        except RuntimeError, AssertionError, TypeError, ValueError:
            continue
        return configure(small, input_size=side)
    return model


def outcome(name, images):
    model = create(name)
    try:  # What adapt does before it starts to learn.
        Network(model, preprocessing_of(model), Runtime.detect())
    except ZooError as error:
        return "refused", str(error)
    labels = {path: str(number % 3) for number, path in enumerate(images)}
    for method, options in ("auto", {"labels": labels, "enough_fit": 0}), ("shot", {}):
        before = [parameter.clone() for parameter in model.parameters()]
        adapt(model, images, method=method, guides=(), epochs=1, **options)
        assert not all(map(torch.equal, before, model.parameters(), strict=True)), (
            f"{method} changed nothing"
        )
    with tempfile.TemporaryDirectory() as folder:
        loaded = load(save(model, Path(folder, "model")))
        assert all(map(torch.equal, loaded.parameters(), model.parameters(), strict=True)), (
            "other weights"
        )
        with torch.no_grad():
            expected = model(next(iter(image_loader(images[:2], model)))).softmax(1)
        for ours, theirs in zip(predict(loaded, images[:2]), expected, strict=True):
            assert all(abs(p - theirs[int(label)]) < 1e-3 for label, p in ours.top), "other scores"
        # As many as make predict use its fast copy, as serve does.
        assert len(predict(loaded, (images * 3)[:16])) == 16
    return "pass", f"{preprocessing_of(model).size[0]} px"


def main(folder):
    chance = np.random.default_rng(0)
    colours = 60 + 120 * np.eye(3)[np.arange(6) % 3]
    images = [Path(folder, f"{number}.png") for number in range(len(colours))]
    for path, colour in zip(images, colours, strict=True):
        Image.fromarray((colour + chance.uniform(0, 60, (64, 64, 3))).astype("u1")).save(path)
    own = {"arfnet"}
    families = sys.argv[1:] or [f for f in timm.list_modules() if f not in own]
    counts = Counter()
    for family in families:
        started, name = time.monotonic(), "?"
        try:
            verdict, detail = outcome(name := smallest(family), images)
        except Exception as error:
            verdict, detail = (
                "FAIL",
                f"{type(error).__name__}: {' '.join(str(error).split())[:200]}",
            )
        counts[verdict] += 1
        print(
            f"{verdict:8}{family:28}{name:44}{time.monotonic() - started:4.0f} s  {detail}",
            flush=True,
        )
    print(f"timm {timm.__version__}: {dict(counts)} of {len(families)} families")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
