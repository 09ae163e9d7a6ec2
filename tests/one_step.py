"""Run alone or under torchrun: save the first step's gradients for every method.

python one_step.py MODEL IMAGES OUTPUT
"""

import os
import sys
from pathlib import Path

import torch

import arfnet_zoo
from arfnet_zoo.adaptation.auto import learning
from arfnet_zoo.data.files import find_images
from arfnet_zoo.system import distributed


class StepTakenError(Exception):
    pass


def stop_with_gradients(parameters, _):
    raise StepTakenError(torch.cat([p.grad.flatten() for p in parameters if p.grad is not None]))


def gradients(job, images, **options):
    try:
        job(arfnet_zoo.load(sys.argv[1]), images, batch_size=100, **options)
    except StepTakenError as stop:
        return stop.args[0]
    raise AssertionError("No step was taken.")


os.environ["ARFNET_ZOO_PRECISION"] = "fp32"
torch.nn.utils.clip_grad_norm_ = stop_with_gradients
torch.nn.BatchNorm2d.train = lambda self, mode=True: torch.nn.Module.train(self, False)
learning.Lesson.fit = lambda *_: 0  # So that auto trains more than the head.
learning.teach_head = lambda source, *_, **__: source  # L-BFGS would magnify rounding.

with arfnet_zoo.process_group():
    folder, found = sys.argv[2], {}
    paths = find_images(folder)
    for freeze in (0, 3):
        found[f"train {freeze}"] = gradients(arfnet_zoo.train, folder, freeze=freeze, guides=())
        for method in ("shot", "arfnet", "cin", "auto"):
            options = {"method": method, "guides": (), "freeze": freeze}
            found[f"{method} {freeze}"] = gradients(arfnet_zoo.adapt, folder, **options)
    batches = list(arfnet_zoo.image_loader(paths, arfnet_zoo.load(sys.argv[1]), batch_size=1))
    shard = batches if distributed.size() == 1 else [batches[1:], batches[:1]][distributed.rank()]
    found["uneven shards"] = gradients(arfnet_zoo.adapt, shard, method="arfnet")
    if distributed.is_leader():
        torch.save(found, Path(sys.argv[3]))
