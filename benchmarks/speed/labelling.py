"""Time and peak memory of the default method after its pass over the images, on synthetic features.

python -m benchmarks.speed.labelling [--count 200000] [--classes 250]
"""

import argparse
import resource
import time

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo import tune_process
from arfnet_zoo.adaptation.auto import Auto
from arfnet_zoo.adaptation.auto.observing import assemble
from arfnet_zoo.adaptation.job import Job
from arfnet_zoo.labelling.heads import Head
from benchmarks.pool import HeadOnly, percent_right

# The widths of arfnet50's features and of each default guide's.
WIDTH, GUIDE_WIDTHS = 2048, {"dinov2": 768, "clip": 1280}


def clusters(truth: Tensor, width: int, dtype: torch.dtype) -> tuple[Tensor, Head]:
    """Unit-length features around a centre for each class, and a poor head on them."""
    centres = torch.randn(int(truth.max()) + 1, width)
    features = torch.empty(len(truth), width, dtype=dtype)
    for rows in torch.arange(len(truth)).split(4096):
        noise = torch.randn(len(rows), width)
        features[rows] = F.normalize(noise + 0.4 * centres[truth[rows]]).to(dtype)
    weight = centres + (width / 50) ** 0.5 * torch.randn_like(centres)
    return features, Head(weight, torch.zeros(len(centres)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200_000)
    parser.add_argument("--classes", type=int, default=250)
    args = parser.parse_args()
    tune_process()
    torch.manual_seed(0)
    truth = torch.arange(args.count) % args.classes
    features, head = clusters(truth, WIDTH, torch.float32)
    guided, heads = {}, {}
    for name, width in GUIDE_WIDTHS.items():
        guided[name], heads[name] = clusters(truth, width, torch.float16)
    job = Job(HeadOnly(head), None, list(map(str, range(args.classes))), tuple(guided), heads)
    pixels = F.pad(torch.randn(args.count, 192), (1, 0), value=50)

    started = time.perf_counter()
    outcome = Auto(enough_fit=0).conclude(job, assemble(job, features, guided, {}, pixels))
    before, after = (percent_right(x, truth) for x in (outcome.before, outcome.after))
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{time.perf_counter() - started:.0f} s, {gigabytes:.1f} GB; {before:.1f} to {after:.1f}")
