"""Our server against LitServe and FastAPI with ONNX Runtime, on the same JPEGs and cores.

python -m benchmarks.serving.throughput MODEL_FOLDER FLOAT.onnx INT8.onnx path/to/office31/webcam
"""

import argparse
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import numpy as np

from arfnet_zoo.data.files import find_images
from benchmarks.serving.clients import for_seconds, send, started, wait_until_ready
from benchmarks.workloads import ZOO, photos


def main(args: argparse.Namespace) -> None:
    peer = sys.executable, Path(__file__).with_name("peers.py")
    commands = {
        "ours": (*ZOO, "serve", args.model),
        "LitServe": (*peer, "litserve", args.model),
        "ours, int8": (*ZOO, "serve", args.int8),
        "FastAPI and ONNX Runtime": (*peer, "onnxruntime", args.fp32),
    } | {f"ours, {path.name}": (*ZOO, "serve", path) for path in args.also}
    folders = {"small": args.images, "12 megapixels": photos(args.images, 10)}
    workloads = {k: [p.read_bytes() for p in find_images(v)[:400]] for k, v in folders.items()}
    latencies, seconds = defaultdict(list), defaultdict(float)
    with ExitStack() as stack:
        image = workloads["small"][0]
        servers = {k: stack.enter_context(started(*v, image=image)) for k, v in commands.items()}
        for server in servers.values():
            wait_until_ready(server)
            send(server, [image] * 32, 16)
        # The servers take turns, so that a change in the machine's speed falls on all of them.
        for _, *case in product(range(args.rounds), workloads, (1, 16), servers):
            workload, clients, name = case = tuple(case)
            begun = time.perf_counter()
            latencies[case] += send(
                servers[name], for_seconds(workloads[workload], args.seconds), clients
            )
            seconds[case] += time.perf_counter() - begun
    print("| images | clients | server | images/s | p50 ms | p99 ms |")
    for case, times in latencies.items():
        figures = len(times) / seconds[case], *(1000 * np.percentile(times, [50, 99]))
        print("| {} | {} | {} | {:.1f} | {:.0f} | {:.0f} |".format(*case, *figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "fp32", "int8", "images"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--also", type=Path, nargs="*", default=[], help="such as a student")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4)
    main(parser.parse_args())
