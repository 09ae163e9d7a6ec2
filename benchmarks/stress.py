"""Does the default method ever do harm? Skewed, polluted and unshifted folders, three seeds.

python benchmarks/stress.py path/to/data [--guides none] [--sets pacs] [--kinds partial]
"""

import argparse
from collections import defaultdict
from pathlib import Path

import torch
from pool import SET_OF, SETS, TASKS, Pool, Source
from torch import Tensor

from arfnet_zoo.adaptation.job import Job
from arfnet_zoo.adaptation.shot import Shot
from arfnet_zoo.cli.options import guide_names
from arfnet_zoo.system.runtime import seeded

KINDS = ("all", "partial", "long-tail", "unrelated", "no-shift")
SEEDS = (0, 1, 2)


def shuffled(rows: Tensor, seed: int) -> Tensor:
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))]


def draw(
    pool: Pool, source: str, target: str, kind: str, seed: int
) -> tuple[Source, Tensor, Tensor]:
    """The source model, the rows that are scored, and unrelated rows that are mixed in."""
    rows, none = pool.rows[target], torch.arange(0)
    labels = pool.labels[rows]
    classes = shuffled(labels.unique(), seed)
    if kind == "no-shift":
        half, other = shuffled(rows, seed).tensor_split(2)
        # One split gets `train`'s defaults; the others get a head alone, which costs no training.
        model = pool.probed(target, half) if seed else pool.trained(f"half-{target}", target, half)
        return model, other, none
    if kind == "partial":
        rows = rows[torch.isin(labels, classes[: max(len(classes) // 3, 2)])]
    elif kind == "long-tail":
        members = [shuffled(rows[labels == label], seed) for label in classes]
        shares = torch.logspace(0, -1, len(classes), base=20).tolist()
        rows = torch.cat(
            [m[: max(round(len(m) * s), 1)] for m, s in zip(members, shares, strict=True)]
        )
    elif kind == "unrelated":
        foreign = pool.rows["amazon" if SET_OF[target] == "pacs" else "photo"][:1000]
        return pool.source(source), rows, shuffled(foreign, seed)[: len(rows) // 4]
    return pool.source(source), rows, none


def shot_accuracy(pool: Pool, source: Source, rows: Tensor, seed: int) -> tuple[float, float]:
    job = Job(pool.network(source), pool.images.subset(rows), [], ())
    with seeded(seed):
        outcome = Shot().run(job)
    right = (x.argmax(1).cpu() == pool.labels[rows] for x in (outcome.before, outcome.after))
    return tuple(100 * x.float().mean().item() for x in right)


def main(args: argparse.Namespace) -> None:
    pool = Pool(args.root)
    results = defaultdict(list)
    for kind in args.kinds:
        for source, target in [(d, d) for d in SET_OF] if kind == "no-shift" else TASKS:
            if SET_OF[target] not in args.sets or target not in args.targets:
                continue
            scores, absent = [], []
            for seed in args.seeds:
                model, rows, unrelated = draw(pool, source, target, kind, seed)
                if args.shot:
                    scores.append(shot_accuracy(pool, model, rows, seed))
                    continue
                run = pool.adapt(
                    model, torch.cat([rows, unrelated]), guide_names(args.guides), seed
                )
                scores.append(run.accuracy(rows))
                if kind == "partial":
                    every = pool.rows[target]
                    absent.append(run.accuracy(every[~torch.isin(every, rows)]))
            for name, pairs in ((kind, scores), ("absent classes", absent)):
                if pairs:
                    before, after = torch.tensor(pairs).mean(0).tolist()
                    results[name, SET_OF[target]].append((before, after))
                    each = " ".join(f"{b - a:+.1f}" for a, b in pairs)
                    print(
                        f"{name}, {source} to {target}: {before:.1f} to {after:.1f} ({each})",
                        flush=True,
                    )
    summarise(results)


def summarise(results: dict[tuple[str, str], list[tuple[float, float]]]) -> None:
    print("\n| folder | data set | source | adapted | worst task |")
    for (kind, name), pairs in results.items():
        before, after = torch.tensor(pairs).mean(0).tolist()
        worst = min(b - a for a, b in pairs)
        print(f"| {kind} | {name} | {before:.1f} | {after:.1f} | {worst:+.1f} |")
    gains = [b - a for (kind, _), pairs in results.items() if kind in KINDS[:4] for a, b in pairs]
    if gains:
        print(f"\nMean gain over {len(gains)} shifted cases: {sum(gains) / len(gains):+.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--guides", default="dinov2,clip")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--targets", nargs="+", choices=SET_OF, default=SET_OF)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--shot", action="store_true", help="run SHOT instead, for comparison")
    main(parser.parse_args())
