"""The whole `arfnet-zoo adapt` command against SHOT as its authors run it.

python -m benchmarks.speed.adapting path/to/office31 dslr webcam
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from arfnet_zoo.system.device import choose_device
from benchmarks.workloads import ZOO, clock, run

MODEL = "arfnet50.office31_amazon"
REFERENCE_EPOCHS = 15


def reference_epoch(folder: Path) -> float:
    """Seconds for one epoch: fp32, batch 64, a training step and two forward passes an image."""
    steps = [transforms.Resize((256, 256)), transforms.RandomCrop(224), transforms.ToTensor()]
    loader = DataLoader(datasets.ImageFolder(folder, transforms.Compose(steps)), 64, shuffle=True)
    device = choose_device()
    model = timm.create_model("resnet50", num_classes=31).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, nesterov=True)
    started = clock()
    for batch, _ in loader:
        images = batch.to(device)
        with torch.no_grad():
            labels = model.eval()(images).argmax(1)  # For the pseudo-labels.
            model(images)  # For the authors' evaluation in each epoch.
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model.train()(images), labels).backward()
        optimizer.step()
    return clock() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("domains", nargs="+")
    args = parser.parse_args()
    for domain in args.domains:
        with tempfile.TemporaryDirectory() as scratch:
            cost = run(*ZOO, "adapt", MODEL, args.root / domain, "-o", f"{scratch}/out")
        seconds, gigabytes = cost.seconds, cost.gigabytes
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            reference = (
                REFERENCE_EPOCHS * worker.submit(reference_epoch, args.root / domain).result()
            )
        print(
            f"{domain}: reference {reference:.0f} s, ours {seconds:.1f} s and {gigabytes:.2f} GB, "
            f"{reference / seconds:.1f}x",
            flush=True,
        )
