"""The whole `arfnet-zoo adapt` command against SHOT as its authors run it.

python benchmarks/adapt_speed.py path/to/office31 dslr webcam
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

REFERENCE_EPOCHS = 15


def reference_epoch(folder: Path) -> float:
    """Seconds for one epoch: fp32, batch 64, a training step and two forward passes an image."""
    # Imported here, so that the parent stays small and adds nothing to the command's peak memory.
    import timm
    import torch
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    steps = [transforms.Resize((256, 256)), transforms.RandomCrop(224), transforms.ToTensor()]
    loader = DataLoader(datasets.ImageFolder(folder, transforms.Compose(steps)), 64, shuffle=True)
    model = timm.create_model("resnet50", num_classes=31)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, nesterov=True)
    started = time.perf_counter()
    for images, _ in loader:
        with torch.no_grad():
            labels = model.eval()(images).argmax(1)  # For the pseudo-labels.
            model(images)  # For the authors' evaluation in each epoch.
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model.train()(images), labels).backward()
        optimizer.step()
    return time.perf_counter() - started


def our_command(folder: Path) -> tuple[float, float]:
    """Seconds and peak gigabytes, from starting Python to the saved model and its report."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "arfnet_zoo", "adapt", "arfnet50.office31_amazon"]
        started = time.perf_counter()
        process = subprocess.Popen([*command, folder, "-o", f"{scratch}/out"])
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        sys.exit("The command failed.")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("domains", nargs="+")
    args = parser.parse_args()
    for domain in args.domains:
        seconds, gigabytes = our_command(args.root / domain)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            reference = (
                REFERENCE_EPOCHS * worker.submit(reference_epoch, args.root / domain).result()
            )
        print(
            f"{domain}: reference {reference:.0f} s, ours {seconds:.1f} s and {gigabytes:.2f} GB, "
            f"{reference / seconds:.1f}x",
            flush=True,
        )
