"""Each term of the published methods, on severe shifts with `arfnet50` at 64 pixels.

python -m benchmarks.papers.ablations DATA results.jsonl [--seeds 0] [--variants shot cin]

Each target is sampled to about half its images, in batches of half the default size. Runs that are
in the results file are not repeated. The whole grid takes a GPU, or many hours.
"""

import argparse
import json
from itertools import product
from pathlib import Path
from statistics import mean

from torch import nn

from arfnet_zoo import adapt, evaluate, load, save, train, tune_process
from arfnet_zoo.data.images import read_images
from arfnet_zoo.models.metadata import preprocessing_of
from benchmarks.workloads import CACHE

IMAGES, BATCH = 320, 32
TASKS = (
    ("digits/mnist", "digits/usps"),
    ("digits/usps", "digits/mnist"),
    ("digits/chars74k_street", "digits/mnist"),
    ("hand_signs/massey", "hand_signs/ankara"),
)
VARIANTS = {
    "source": {"method": "shot", "epochs": 0},
    "shot": {"method": "shot"},
    "shot-frozen": {"method": "shot", "freeze": 3},
    "shot-paper": {"method": "shot", "preset": "paper"},
    "arfnet": {"method": "arfnet"},
    "arfnet-full-label-weight": {"method": "arfnet", "ce_weight": 1},
    "arfnet-no-contrast": {"method": "arfnet", "gac_weight": 0},
    "arfnet-contrast-by-image": {"method": "arfnet", "contrast_by_class": False},
    "arfnet-no-distillation": {"method": "arfnet", "kd_weight": 0},
    "arfnet-paper": {"method": "arfnet", "preset": "paper"},
    "cin": {"method": "cin"},
    "cin-new-examiner": {"method": "cin", "pretrained_examiner": False},
    "cin-no-correlation": {"method": "cin", "cmc_weight": 0},
    "cin-no-attention": {"method": "cin", "ac_weight": 0},
    "cin-paper": {"method": "cin", "preset": "paper"},
}


def source_model(folder: Path) -> nn.Module:
    path = CACHE / f"{folder.parent.name}-{folder.name}-64px"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        model = load("arfnet50", input_size=64, crop_pct=1.0)
        save(train(model, folder, guides=(), freeze=0, examiner=True), path)
    return load(path)


def score(source: Path, target: Path, variant: str, seed: int) -> float:
    model = source_model(source)
    # Images are ordered by their content's hash, so the first ones are a fair sample.
    files = read_images(target, preprocessing_of(model)).paths[:IMAGES]
    adapt(model, files, seed=seed, batch_size=BATCH, averages=False, **VARIANTS[variant])
    return 100 * evaluate(model, {file: file.parent.name for file in files}).accuracy


def main(root: Path, results: Path, seeds: list[int], variants: list[str]) -> None:
    def finished(**key: object) -> list[float]:
        runs = map(json.loads, results.read_text().splitlines())
        return [run["accuracy"] for run in runs if key.items() <= run.items()]

    tune_process()
    results.touch()
    for seed, variant, (source, target) in product(seeds, variants, TASKS):
        key = {"source": source, "variant": variant, "seed": seed}
        if not finished(**key):
            accuracy = score(root / source, root / target, variant, seed)
            with results.open("a") as file:
                print(json.dumps(key | {"accuracy": accuracy}), file=file)

    print("| |", " | ".join(source for source, _ in TASKS), "| mean |")
    for variant in variants:
        cells = [mean(finished(variant=variant, source=source)) for source, _ in TASKS]
        print(f"| {variant} |", " | ".join(f"{x:.1f}" for x in (*cells, mean(cells))), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    main(**vars(parser.parse_args()))
