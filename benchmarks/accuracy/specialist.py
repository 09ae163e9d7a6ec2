"""The default method on the specialist sets: even, partial and long-tailed folders.

python -m benchmarks.accuracy.specialist path/to/data [--sets cracks] [--ablations] [--cases]
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

from arfnet_zoo.guides.registry import DEFAULT_GUIDES
from benchmarks.pool import SPECIALIST, TUNED_ON, UNTOUCHED, Pool, skewed, tasks

KINDS = {"even": (0,), "partial": (0, 1, 2), "long-tail": (0, 1, 2)}
# Whether the source has guide heads, and which guides adaptation consults.
SETUPS = {
    "with guide heads": (True, DEFAULT_GUIDES),
    "without guide heads": (False, DEFAULT_GUIDES),
    "without guides": (False, ()),
}
ABLATIONS = {
    "nothing": {},
    "the first shift": {"first_shift": 0},
    "the shift in each round": {"shift": 0},
    "centroids": {"centroid_weight": 0},
    "evening out": {"balance_weight": 0},
    "the fading of far links": {"link_width": 1e6},
    "the discount on one-way links": {"one_way_weight": 1},
    "all propagation": {"rounds": 0},
    "the least agreement": {"least_agreement": 0},
    "the test against neutral names": {"name_lead": 0},
    "grouping near-copies": {"copy_similarity": 1.1},
    "leaving out strays": {"stray_distance": 1e6},
    "protecting absent classes": {"protect_absent": False},
}

Gains = dict[tuple[str, str, str], list[float]]


def grid(pool: Pool, sets: list[str], setup: str, **options: Any) -> Gains:
    """The gain of each draw of each case."""
    has_heads, guides = SETUPS[setup]
    gains: Gains = {}
    for start, target in tasks(sets):
        source = pool.source(start)
        source = source if has_heads else replace(source, guide_heads={})
        for kind, seeds in KINDS.items():
            for seed in seeds if kind != "partial" or len(source.names) > 2 else ():
                files = skewed(pool.files(target), kind, seed)
                outcome = pool.adapt(source, files, guides, seed, **options)
                before, after = pool.accuracy(source, outcome, files)
                gains.setdefault((start, target, kind), []).append(after - before)
    return gains


def summary(gains: Gains, sets: list[str]) -> str:
    runs = [draws for case, draws in gains.items() if case[0].partition("/")[0] in sets]
    cases = [mean(draws) for draws in runs]
    losing, worst_run = sum(gain < -2 for gain in cases), min(map(min, runs))
    return f"{len(cases)} | {mean(cases):+.1f} | {losing} | {min(cases):+.1f} | {worst_run:+.1f}"


def main(args: argparse.Namespace) -> None:
    pool = Pool(args.root, fine_tune=args.fine_tune)
    print("| | | cases | mean gain | lose over 2 | worst case | worst run |")
    for setup in args.setups:
        if args.ablations:
            for title, options in ABLATIONS.items():
                gains = grid(pool, args.sets, setup, **options)
                print(f"| {setup} | less {title} | {summary(gains, args.sets)} |", flush=True)
            continue
        gains = grid(pool, args.sets, setup)
        for title, group in (("all", SPECIALIST), ("tuned on", TUNED_ON), ("untouched", UNTOUCHED)):
            if sets := [name for name in args.sets if name in group]:
                print(f"| {setup} | {title} | {summary(gains, sets)} |", flush=True)
        for case, draws in gains.items() if args.cases else ():
            print(*case, f"{mean(draws):+.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SPECIALIST, default=list(SPECIALIST))
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--ablations", action="store_true", help="leave out one term at a time")
    parser.add_argument("--cases", action="store_true", help="list every case")
    parser.add_argument("--fine-tune", action="store_true", help="let auto go beyond the head")
    main(parser.parse_args())
