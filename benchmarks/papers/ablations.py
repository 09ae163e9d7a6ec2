"""ARFNet's Table IV and CIN's two consistency losses, on Office-31's tasks from amazon.

python -m benchmarks.papers.ablations path/to/office31 results.jsonl

All runs on a target share one draw of each view, so its frozen stages are computed once. A seed
sets the order of the batches and the methods' own layers. Runs in the results file are kept.
The lines of `cin` there also say how well its examiner orders triplets.
"""

import argparse
import copy
import functools
import json
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo import class_names, load, tune_process
from arfnet_zoo.adaptation import arfnet, cin, shot
from arfnet_zoo.adaptation.job import Job
from arfnet_zoo.data.images import ImageSet, read_images
from arfnet_zoo.data.views import View, whole
from arfnet_zoo.engine.feed import Feed
from arfnet_zoo.engine.network import Network, Output
from arfnet_zoo.models.metadata import preprocessing_of
from arfnet_zoo.system.runtime import Runtime, seeded
from arfnet_zoo.system.settings import with_options

TARGETS = ("dslr", "webcam")
ANCHORS = 100
VARIANTS = {
    "L_im": arfnet.Arfnet(ce_weight=0, kd_weight=0, gac_weight=0),
    "L_im + L_ssd": arfnet.Arfnet(gac_weight=0),
    "L_im + L_gac": arfnet.Arfnet(ce_weight=0, kd_weight=0),
    "arfnet": arfnet.Arfnet(),
    "shot": shot.Shot(),
    "shot + L_cmc": cin.Cin(ac_weight=0),
    "shot + L_ac": cin.Cin(cmc_weight=0),
    "cin": cin.Cin(),
}


def ordered(closeness: Tensor, truth: Tensor) -> float:
    """Percent of triplets that put the anchor's own class closer; rows are the first images."""
    shares = []
    for anchor, row in enumerate(closeness):
        same = truth == truth[anchor]
        others = row[same & (torch.arange(len(truth)) != anchor)]
        shares.append((others[:, None] > row[~same]).float().mean())
    return 100 * torch.stack(shares).mean().item()


@torch.no_grad()
def triplet_scores(objective: cin.CinObjective, truth: Tensor) -> dict[str, float]:
    """How well the examiner orders triplets, and how well the network's own cosines do."""
    codes, _ = objective.examiner(objective.feed, torch.arange(len(truth)))
    examined = torch.stack([objective.examiner.closeness(code, codes) for code in codes[:ANCHORS]])
    features = objective.feed.outputs().features
    directions = F.normalize(features - features.mean(0), dim=1)
    cosines = directions[:ANCHORS] @ directions.T
    return {"examiner": ordered(examined.cpu(), truth), "network": ordered(cosines.cpu(), truth)}


def scorer(folder: Path) -> Callable[[shot.Shot, int], dict[str, float]]:
    """A function from a method and a seed to the final model's scores on the folder."""
    source, runtime = load("arfnet50.office31_amazon"), Runtime.detect()
    images, names = read_images(folder, preprocessing_of(source)), class_names(source)
    truth = torch.tensor([names.index(path.parent.name) for path in images.paths])
    unchanged = Network(source, images.preprocessing, runtime)
    unchanged.freeze(3)

    @functools.cache
    def drawn(view: View) -> Feed:
        with seeded(0):
            return Feed(unchanged, images, view)

    @functools.cache
    def start(view: View) -> Output:
        return drawn(view).outputs()

    def shared(network: Network, _: ImageSet, view: View = whole) -> Feed:
        feed = copy.copy(drawn(view))
        feed.network = network
        feed.outputs = lambda: Feed.outputs(feed) if network.changes(source) else start(view)
        return feed

    def score(method: shot.Shot, seed: int) -> dict[str, float]:
        with ExitStack() as stack, seeded(seed):
            for module in (shot, arfnet, cin):
                stack.enter_context(mock.patch.object(module, "Feed", shared))
            fit = stack.enter_context(mock.patch.object(shot, "fit", wraps=shot.fit))
            job = Job(Network(source, images.preprocessing, runtime), images, names, ())
            labels = method.run(job).after.argmax(1).cpu()
        scores = {"accuracy": 100 * (labels == truth).float().mean().item()}
        if isinstance(method, cin.Cin) and method.cmc_weight and method.ac_weight:
            scores |= triplet_scores(fit.call_args.args[1], truth)
        fit.reset_mock()  # It would keep the run's networks alive.
        return scores

    return score


def main(root: Path, results: Path, epochs: int, seeds: list[int], targets: list[str]) -> None:
    def finished(**key: object) -> list[float]:
        runs = map(json.loads, results.read_text().splitlines())
        return [run["accuracy"] for run in runs if key.items() <= run.items()]

    tune_process()
    results.touch()
    for target in targets:
        score = scorer(root / target)
        for seed, (variant, method) in product(seeds, VARIANTS.items()):
            key = {"target": target, "variant": variant, "epochs": epochs, "seed": seed}
            if not finished(**key):
                scores = score(with_options(method, {"epochs": epochs}), seed)
                with results.open("a") as file:
                    print(json.dumps(key | scores), file=file)

    print("| |", " | ".join(targets), "| mean |")
    for variant in VARIANTS:
        columns = [finished(target=t, variant=variant, epochs=epochs) for t in targets]
        cells = [f"{statistics.mean(x):.1f} ({min(x):.1f} to {max(x):.1f})" for x in columns]
        mean = statistics.mean(map(statistics.mean, columns))
        print(f"| {variant} | {' | '.join(cells)} | {mean:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--epochs", type=int, default=shot.Shot.epochs)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    main(**vars(parser.parse_args()))
