"""The default method on Office-31, with each choice of guides, and on images kept out of it.

python -m benchmarks.accuracy.office31 path/to/data [--kept-out]
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import mean

from arfnet_zoo.guides.registry import DEFAULT_GUIDES
from benchmarks.pool import Pool, tasks

# Whether the source has guide heads, and which guides adaptation consults.
SETUPS = {
    "default": (True, DEFAULT_GUIDES),
    "without guide heads": (False, DEFAULT_GUIDES),
    "without guides": (False, ()),
    "larger guides": (True, ("dinov2-base", "siglip")),
}


def main(args: argparse.Namespace) -> None:
    pool, pairs = Pool(args.root, fine_tune=args.fine_tune), tasks(["office31"])
    print("| |", " | ".join(f"{a} to {b}".replace("office31/", "") for a, b in pairs), "| mean |")

    def show(title: str, scores: list[float]) -> None:
        cells = " | ".join(f"{x:.1f}" for x in scores)
        print(f"| {title} | {cells} | {mean(scores):.2f} |", flush=True)

    for title in args.setups:
        (has_heads, guides), whole, kept_out = SETUPS[title], [], []
        for start, target in pairs:
            source, files = pool.source(start), pool.files(target)
            source = source if has_heads else replace(source, guide_heads={})
            whole.append(pool.accuracy(source, pool.adapt(source, files, guides), files))
            # Every fifth is kept out in turn: one fifth of dslr alone is only 99 images.
            folds = []
            for fold in range(5) if args.kept_out else ():
                rest = [file for index, file in enumerate(files) if index % 5 != fold]
                outcome = pool.adapt(source, rest, guides)
                folds.append(pool.accuracy(source, outcome, files[fold::5])[1])
            kept_out += [mean(folds)] if folds else []
        if title == args.setups[0]:
            show("source model", [before for before, _ in whole])
        show(title, [after for _, after in whole])
        if kept_out:
            show(f"{title}, kept out", kept_out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--kept-out", action="store_true", help="also score unseen images")
    parser.add_argument("--fine-tune", action="store_true", help="let auto go beyond the head")
    main(parser.parse_args())
