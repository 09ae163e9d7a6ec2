"""The same images as a folder and through a user's own DataLoaders.

python -m benchmarks.accuracy.own_loader path/to/office31/dslr [--loaders evaluation]
"""

import argparse
from pathlib import Path

from timm.data import create_transform, resolve_model_data_config
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from arfnet_zoo import adapt, evaluate, load, tune_process

SOURCE = "arfnet50.office31_amazon"


def targets(folder: Path) -> dict[str, Path | DataLoader]:
    config = resolve_model_data_config(load(SOURCE))
    augmenting = [
        transforms.Resize(256),
        transforms.RandomCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(config["mean"], config["std"]),
    ]
    steps = {"evaluation": create_transform(**config), "augmenting": transforms.Compose(augmenting)}
    return {"folder": folder} | {
        name: DataLoader(datasets.ImageFolder(folder, transform), 32, shuffle=True)
        for name, transform in steps.items()
    }


if __name__ == "__main__":
    kinds = ("folder", "evaluation", "augmenting")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--loaders", nargs="+", choices=kinds, default=kinds)
    args = parser.parse_args()
    tune_process()
    for name in args.loaders:
        adapted = adapt(load(SOURCE), targets(args.folder)[name])
        print(f"{name}: {evaluate(adapted, args.folder).accuracy:.1%}", flush=True)
