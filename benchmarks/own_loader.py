"""The same images as a folder and through a user's own shuffled, augmenting DataLoader.

python benchmarks/own_loader.py path/to/office31/webcam
"""

import argparse
from pathlib import Path

from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from arfnet_zoo import adapt, evaluate, load

SOURCE = "arfnet50.office31_amazon"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    config = load(SOURCE).pretrained_cfg
    steps = [
        transforms.Resize(256),
        transforms.RandomCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(config["mean"], config["std"]),
    ]
    loader = DataLoader(datasets.ImageFolder(folder, transforms.Compose(steps)), 32, shuffle=True)
    for name, target in (("loader", loader), ("folder", folder)):
        print(f"{name}: {evaluate(adapt(load(SOURCE), target), folder).accuracy:.1%}", flush=True)
