"""The unfamiliar flag and the drift line, on images that were kept out of adaptation.

python -m benchmarks.accuracy.unfamiliar path/to/data [subjects] [classes] [drift]
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import harmonic_mean, mean

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from arfnet_zoo import Drift
from arfnet_zoo.inference.familiarity import record_averages
from arfnet_zoo.labelling.averages import Familiarity
from arfnet_zoo.labelling.heads import Head
from benchmarks.pool import SETS, SPECIALIST, Files, Pool, Source, shuffled, tasks

SEEDS = (0, 1, 2)
MANY_CLASSES = ("office31", "pacs", "traffic_signs", "hand_signs")
# Sets of one subject are no strays to each other.
SUBJECTS = {"corn_leaves": "leaves", "potato": "leaves"}


class Monitor:
    """A source model that is adapted to some files, with the averages that it then records."""

    def __init__(self, pool: Pool, source: Source, files: Files, **options: int) -> None:
        self.features: Callable[[Files], Tensor] = lambda some: pool.features(source, some)
        outcome = pool.adapt(source, files, **options)
        self.head, self.strays = outcome.network.head, outcome.strays
        self.averages = record_averages(
            outcome.features[1], outcome.after, outcome.distinct, Familiarity(), outcome.strays
        )

    def scores(self, files: Files) -> Tensor:
        features = self.features(files)
        return self.averages.scores(features, self.head(features))

    def flags(self, files: Files) -> Tensor:
        return self.scores(files) > self.averages.threshold

    def flagged(self, files: Files) -> float:
        return self.flags(files).float().mean().item()

    def drifts(self, files: Files) -> bool:
        recorded = int(self.averages.images), float(self.averages.unfamiliar_share)
        return Drift(len(files), self.flagged(files), {}, *recorded, {}).adapt_again


def split(files: Files, seed: int) -> tuple[Files, Files]:
    """Three quarters to adapt to, and a quarter that is kept out."""
    files = shuffled(files, seed)
    return files[len(files) // 4 :], files[: len(files) // 4]


def auroc(familiar: Tensor, unknown: Tensor) -> float:
    return roc_auc_score([0] * len(familiar) + [1] * len(unknown), torch.cat([familiar, unknown]))


def show(title: str, results: dict[str, list[float]]) -> None:
    for name, values in results.items():
        print(f"{title}{name}: {mean(values):.3f} ({min(values):.3f} to {max(values):.3f})")


def subjects(pool: Pool, sets: list[str]) -> None:
    from cleanlab.outlier import OutOfDistribution

    results, sets = defaultdict(list), [name for name in sets if name in SPECIALIST]
    for seed, (start, target) in enumerate(tasks(sets)):
        name = target.partition("/")[0]
        others = [other for other in sets if SUBJECTS.get(other, other) != SUBJECTS.get(name, name)]
        domains = [f"{other}/{part}" for other in others for part in SPECIALIST[other]]
        foreign = [file for domain in domains for file in pool.files(domain)[:100]]
        strays, unknown = split(foreign, seed)
        source, (files, kept_out) = pool.source(start), split(pool.files(target), seed)
        strays = strays[: len(files) // 9]
        for title, folder in (("clean", files), ("a tenth strays", files + strays)):
            monitor = Monitor(pool, source, folder)
            peer = OutOfDistribution()
            peer.fit(features=monitor.features(folder).numpy(), verbose=False)
            theirs = (peer.score(features=monitor.features(x).numpy()) for x in (kept_out, unknown))
            figures = {
                "false alarms": monitor.flagged(kept_out),
                "caught": monitor.flagged(unknown),
                "AUROC": auroc(monitor.scores(kept_out), monitor.scores(unknown)),
                "cleanlab's AUROC": auroc(*(-torch.tensor(x) for x in theirs)),
                "own images left out": int((monitor.strays < len(files)).sum()) / len(files),
                "strays left out": int((monitor.strays >= len(files)).sum()) / len(strays),
            }
            for figure, value in figures.items():
                results[f"{title}, {figure}"].append(value)
    show("Other subjects, ", results)


def knowing(pool: Pool, start: str, names: list[str]) -> Source:
    """The source model, with heads for these classes alone."""
    if not start.startswith("office31"):
        return pool.probed([file for file in pool.files(start) if file.parent.name in names])
    source = pool.source(start)
    rows = [source.names.index(name) for name in names]
    heads = {"": source.head} | source.guide_heads
    heads = {name: Head(head.weight[rows], head.bias[rows]) for name, head in heads.items()}
    return replace(source, names=names, head=heads.pop(""), guide_heads=heads)


def classes(pool: Pool, sets: list[str]) -> None:
    for name in (name for name in MANY_CLASSES if name in sets):
        results = defaultdict(list)
        for (start, target), seed in ((task, seed) for task in tasks([name]) for seed in SEEDS):
            names = shuffled(pool.source(start).names, seed)
            source = knowing(pool, start, sorted(names[len(names) // 3 :]))
            everything = pool.files(target)
            known = [file for file in everything if file.parent.name in source.names]
            unknown = [file for file in everything if file.parent.name not in source.names]
            files, kept_out = split(known, seed)
            monitor = Monitor(pool, source, files)
            results["AUROC"].append(auroc(monitor.scores(kept_out), monitor.scores(unknown)))
            mixed_in, unknown = split(unknown, seed)
            mixed = Monitor(pool, source, files + mixed_in)
            for title, one in (("H-score", monitor), ("H-score, unknowns adapted to", mixed)):
                right = one.head(one.features(kept_out)).argmax(1) == pool.truth(source, kept_out)
                accuracy = (right & ~one.flags(kept_out)).float().mean().item()
                results[title].append(harmonic_mean([accuracy, one.flagged(unknown)]))
        show(f"Unknown classes, {name}, ", results)


def drift(pool: Pool, sets: list[str]) -> None:
    results = defaultdict(list)
    for start, target in tasks(sets):
        for seed in SEEDS:
            files = shuffled(pool.files(start), seed)
            own = pool.source(start) if start.startswith("office31") else pool.probed(files[100:])
            monitor = Monitor(pool, own, files[100:], epochs=0)
            moved = monitor.drifts(shuffled(pool.files(target), seed)[:100])
            results["another domain"].append(moved)
            results["the same domain"].append(monitor.drifts(files[:100]))
            if not moved:
                print(f"Missed: {start} to {target}")
    show("Drift, ", results)


if __name__ == "__main__":
    studies = {"subjects": subjects, "classes": classes, "drift": drift}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("studies", nargs="+", choices=studies)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    args = parser.parse_args()
    shared = Pool(args.root)
    for study in args.studies:
        studies[study](shared, args.sets)
