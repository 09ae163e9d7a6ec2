"""Does the default method ever do harm? Skewed, polluted and unshifted folders, three seeds.

python -m benchmarks.accuracy.stress path/to/data [--guides none] [--sets pacs] [--kinds partial]
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import mean

from arfnet_zoo.cli.options import guide_names
from benchmarks.pool import SETS, Files, Pool, Source, shuffled, skewed, tasks

KINDS = ("all", "partial", "long-tail", "unrelated", "no-shift")


def draw(pool: Pool, start: str, target: str, kind: str, seed: int) -> tuple[Source, Files, Files]:
    """The source model, the files that are scored, and unrelated ones that are mixed in."""
    files, name = pool.files(target), target.partition("/")[0]
    if kind == "no-shift":
        files = shuffled(files, seed)
        return pool.probed(files[::2]), files[1::2], []
    source = pool.source(start)
    if kind == "unrelated":
        foreign = pool.files("office31/amazon" if name == "pacs" else "pacs/photo")[:1000]
        return source, files, shuffled(foreign[: len(files) // 4 + 50], seed)[: len(files) // 4]
    return source, skewed(files, kind, seed), []


def main(args: argparse.Namespace) -> None:
    pool, results = Pool(args.root), defaultdict(list)
    for kind in args.kinds:
        domains = [(f"{name}/{part}",) * 2 for name in args.sets for part in SETS[name]]
        for start, target in domains if kind == "no-shift" else tasks(args.sets):
            runs = defaultdict(list)
            for seed in args.seeds:
                source, files, unrelated = draw(pool, start, target, kind, seed)
                outcome = pool.adapt(source, files + unrelated, guide_names(args.guides), seed)
                runs[kind].append(pool.accuracy(source, outcome, files))
                if kind == "partial":
                    absent = sorted(set(pool.files(target)) - set(files))
                    runs["absent classes"].append(pool.accuracy(source, outcome, absent))
            for name, pairs in runs.items():
                results[name, target.partition("/")[0]].append(pairs)
                each = " ".join(f"{before:.1f} to {after:.1f}," for before, after in pairs)
                print(f"{name}, {start} to {target}: {each}", flush=True)

    print("\n| folder | data set | source | adapted | worst task | worst run |")
    for (kind, name), runs in results.items():
        before, after = (mean(pair[side] for pairs in runs for pair in pairs) for side in (0, 1))
        gains = [[new - old for old, new in pairs] for pairs in runs]
        worst = f"{min(map(mean, gains)):+.1f} | {min(map(min, gains)):+.1f}"
        print(f"| {kind} | {name} | {before:.1f} | {after:.1f} | {worst} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--guides", default="dinov2,clip")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["office31", "pacs", "potato"])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seeds", nargs="+", type=int, default=(0, 1, 2))
    main(parser.parse_args())
