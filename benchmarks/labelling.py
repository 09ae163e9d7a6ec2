"""Time and peak memory of the default method's labelling, on synthetic features.

python benchmarks/labelling.py [--count 200000]
"""

import argparse
import resource
import time

import torch
from arfnet_zoo.adaptation.auto.evidence import Observations, weigh
from arfnet_zoo.adaptation.auto.graph import Graph
from arfnet_zoo.adaptation.auto.labelling import label_jointly

from arfnet_zoo.system.runtime import Runtime


def clusters(truth: torch.Tensor, width: int) -> torch.Tensor:
    features, centres = torch.randn(len(truth), width), torch.randn(int(truth.max()) + 1, width)
    for rows in torch.arange(len(truth)).split(4096):
        features[rows] += 0.4 * centres[truth[rows]]
    return features


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200_000)
    parser.add_argument("--classes", type=int, default=31)
    args = parser.parse_args()
    Runtime.detect()  # The allocator's settings are those of a real job.
    torch.manual_seed(0)
    truth = torch.randint(args.classes, (args.count,))
    logits = torch.randn(args.count, args.classes) + 2.5 * torch.eye(args.classes)[truth]
    guides = {"dinov2": clusters(truth, 384), "clip": clusters(truth, 512)}
    seen = Observations(logits, clusters(truth, 2048), guides)
    guides["dinov2"] /= guides["dinov2"].norm(dim=1, keepdim=True)

    started = time.perf_counter()
    scores = label_jointly(seen.points(), weigh(seen, Graph.of(guides["dinov2"], 10, 0.05)))
    before, after = ((x.argmax(1) == truth).float().mean() for x in (logits, scores))
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{time.perf_counter() - started:.0f} s, {gigabytes:.1f} GB; {before:.1%} to {after:.1%}")
