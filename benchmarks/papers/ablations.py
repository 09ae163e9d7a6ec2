"""The published methods, each of their terms, and the papers' own settings.

python -m benchmarks.papers.ablations path/to/data results.jsonl [--tasks office31] [--seeds 0]

The `severe` tasks are at 64 pixels, from a source that `train` makes with nothing frozen. Runs in
the results file are kept, so that several processes can share the work.
"""

import argparse
import functools
import json
import statistics
import time
from itertools import product
from pathlib import Path

import torch
from torch import nn

from arfnet_zoo import class_names, load, save, train, tune_process
from arfnet_zoo.adaptation.api import method_settings
from arfnet_zoo.adaptation.job import Job, Method
from arfnet_zoo.data.images import ImageSet, read_images
from arfnet_zoo.engine.network import Network
from arfnet_zoo.models.metadata import preprocessing_of
from arfnet_zoo.system.runtime import Runtime, seeded
from benchmarks.pool import CACHE, percent_right, tasks

SEVERE = [
    ("digits/mnist", "digits/usps"),
    ("digits/usps", "digits/mnist"),
    ("digits/chars74k_street", "digits/mnist"),
    *tasks(["hand_signs"]),
]
SUITES = {"severe": SEVERE, "office31": tasks(["office31"])}


def variant(name: str, **options: object) -> Method:
    return method_settings(name, (), **options)[0]


VARIANTS = {
    "source model": variant("shot", epochs=0),
    "shot": variant("shot"),
    "arfnet": variant("arfnet"),
    "arfnet without L_gac": variant("arfnet", gac_weight=0),
    "arfnet without L_kd": variant("arfnet", kd_weight=0),
    "arfnet without L_ce": variant("arfnet", ce_weight=0),
    "cin": variant("cin"),
    "cin without L_cmc": variant("cin", cmc_weight=0),
    "cin without L_ac": variant("cin", ac_weight=0),
    "cin without a pretrained examiner": variant("cin", pretrained_examiner=False),
} | {f"{name}, paper": variant(name, preset="paper") for name in ("shot", "arfnet", "cin")}


@functools.cache
def source_model(domain: Path) -> nn.Module:
    if domain.parent.name == "office31":
        return load(f"arfnet50.office31_{domain.name}")
    folder = CACHE / "sources" / f"{domain.name}-64"
    if not folder.exists():
        model = load("arfnet50", input_size=64, crop_pct=1.0)
        save(train(model, domain, guides=(), freeze=0, examiner=True), folder)
    return load(folder)


@functools.lru_cache(1)
def target_images(start: Path, target: Path) -> ImageSet:
    return read_images(target, preprocessing_of(source_model(start)))


def accuracy(start: Path, target: Path, method: Method, seed: int) -> float:
    model, images = source_model(start), target_images(start, target)
    names = class_names(model)
    truth = torch.tensor([names.index(path.parent.name) for path in images.paths])
    with seeded(seed):
        job = Job(Network(model, images.preprocessing, Runtime.detect()), images, names, ())
        return percent_right(method.run(job).after.cpu(), truth)


def main(root: Path, results: Path, suite: str, variants: list[str], seeds: list[int]) -> None:
    def finished(**key: object) -> list[float]:
        runs = map(json.loads, results.read_text().splitlines())
        return [run["accuracy"] for run in runs if key.items() <= run.items()]

    tune_process()
    results.touch()
    for (start, target), seed, name in product(SUITES[suite], seeds, variants):
        key = {"start": start, "target": target, "variant": name, "seed": seed}
        if not finished(**key):
            begun = time.perf_counter()
            score = accuracy(root / start, root / target, VARIANTS[name], seed)
            run = key | {"accuracy": score, "seconds": time.perf_counter() - begun}
            with results.open("a") as file:
                print(json.dumps(run), file=file)

    titles = (f"{Path(start).name} to {Path(target).name}" for start, target in SUITES[suite])
    print("| |", " | ".join(titles), "| mean |")
    for name in variants:
        columns = [finished(start=a, target=b, variant=name) for a, b in SUITES[suite]]
        means = [statistics.mean(column) for column in columns]
        cells = " | ".join(f"{x:.1f}" for x in [*means, statistics.mean(means)])
        print(f"| {name} | {cells} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--suite", choices=SUITES, default="severe")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    main(**vars(parser.parse_args()))
