"""Images a second in a whole-network training step: our loop against plain fp32 PyTorch.

python -m benchmarks.speed.training_step
"""

import argparse

import timm
import torch
import torch.nn.functional as F
from PIL import Image

from arfnet_zoo import tune_process
from arfnet_zoo.data.images import read_images
from arfnet_zoo.data.views import shifted
from arfnet_zoo.engine.feed import Feed
from arfnet_zoo.engine.loop import Schedule, fit
from arfnet_zoo.engine.network import Network
from arfnet_zoo.models.metadata import preprocessing_of
from arfnet_zoo.system.runtime import Runtime
from arfnet_zoo.training.supervised import Supervised
from benchmarks.workloads import clock

CLASSES = 31


def plain(name: str, batch: int, steps: int) -> float:
    """The usual loop, on a batch that is already prepared."""
    device = Runtime.detect().device
    model = timm.create_model(name, num_classes=CLASSES).train().to(device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    images = torch.randn(batch, 3, 224, 224, device=device)
    labels = torch.randint(CLASSES, (batch,), device=device)
    for step in range(steps + 1):
        if step == 1:  # The first step warms up.
            started = clock()
        optimizer.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()
    return batch * steps / (clock() - started)


def ours(name: str, batch: int, steps: int) -> float:
    """The loop behind `train`, with nothing frozen; cropping and normalising are included."""
    model = timm.create_model(name, num_classes=CLASSES)
    noise = torch.randint(256, (batch, 256, 256, 3), dtype=torch.uint8).numpy()
    images = read_images(map(Image.fromarray, noise), preprocessing_of(model))
    network = Network(model, images.preprocessing, Runtime.detect())
    labels = torch.randint(CLASSES, (batch,), device=network.runtime.device)
    objective = Supervised(Feed(network, images, shifted), F.one_hot(labels, CLASSES).float())
    for epochs in (1, steps):
        started = clock()
        fit(network, objective, images, Schedule(epochs=epochs, batch_size=batch), "Timing")
    return batch * steps / (clock() - started)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="arfnet50")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=4)
    args = parser.parse_args()
    slow = plain(args.model, args.batch, args.steps)
    tune_process()  # As the command does. It cannot be undone, so the plain loop goes first.
    fast = ours(args.model, args.batch, args.steps)
    print(f"plain fp32: {slow:.1f} images/s; ours: {fast:.1f} images/s; {fast / slow:.2f}x")
