"""Time and peak memory of the default `adapt` command on ten times the images.

python -m benchmarks.speed.scale path/to/office31/amazon
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.workloads import ZOO, copies, run

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="arfnet50.office31_webcam")
    parser.add_argument("--counts", type=int, nargs="+", default=[2_800, 28_000])
    args = parser.parse_args()
    for count in args.counts:
        with tempfile.TemporaryDirectory() as scratch:
            folder = copies(args.folder, count)
            cost = run(*ZOO, "adapt", args.model, folder, "-o", f"{scratch}/adapted")
        print(f"{count} images: {cost}", flush=True)
