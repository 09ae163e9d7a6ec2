"""The default method on Office-31, with and without guides, and on images kept out of it.

python benchmarks/office31.py path/to/data
"""

import argparse
from pathlib import Path

import torch
from pool import SET_OF, TASKS, Pool

from arfnet_zoo.guides.registry import GUIDES


def main(root: Path) -> None:
    pool = Pool(root)
    tasks = [task for task in TASKS if SET_OF[task[0]] == "office31"]
    print("| |", " | ".join(f"{a} to {b}" for a, b in tasks), "| mean |")

    def show(title: str, scores: list[float]) -> None:
        cells = " | ".join(f"{x:.1f}" for x in [*scores, sum(scores) / len(scores)])
        print(f"| {title} | {cells} |", flush=True)

    for title, guides in (("auto", tuple(GUIDES)), ("auto, no guides", ())):
        whole, held_out = [], []
        for source, target in tasks:
            rows = pool.rows[target]
            whole.append(pool.adapt(pool.source(source), rows, guides, 0).accuracy(rows))
            # Every fifth is kept out in turn: one fifth of dslr alone is only 99 images.
            folds = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0)) % 5
            runs = (pool.adapt(pool.source(source), rows[folds != k], guides, 0) for k in range(5))
            held_out.append(
                sum(run.accuracy(rows[folds == k])[1] for k, run in enumerate(runs)) / 5
            )
        if guides:
            show("source model", [before for before, _ in whole])
        show(title, [after for _, after in whole])
        show(f"{title}, on images kept out", held_out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    main(parser.parse_args().root)
