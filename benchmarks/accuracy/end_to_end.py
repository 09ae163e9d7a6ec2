"""`train`, `adapt` and `evaluate` with their defaults and nothing cached, on six specialist tasks.

python -m benchmarks.accuracy.end_to_end path/to/data [--sets cracks]
"""

import argparse
from pathlib import Path

from arfnet_zoo import adapt, evaluate, load, train, tune_process
from benchmarks.pool import SPECIALIST

SETS = ("corn_leaves", "steel_defects", "white_cells", "cracks", "potato", "hand_signs")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SPECIALIST, default=SETS)
    args = parser.parse_args()
    tune_process()
    print("| task | source | adapted |")
    for name in args.sets:
        start, target = (args.root / name / domain for domain in SPECIALIST[name][:2])
        model = train(load("arfnet50"), start)
        before = evaluate(model, target).accuracy
        after = evaluate(adapt(model, target), target).accuracy
        task = f"{name}, {start.name} to {target.name}"
        print(f"| {task} | {100 * before:.1f} | {100 * after:.1f} |", flush=True)
