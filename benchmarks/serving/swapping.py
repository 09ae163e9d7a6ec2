"""Replace a watched model ten times under 16 clients. Any failed request ends it with an error.

python -m benchmarks.serving.swapping MODEL path/to/images
"""

import argparse
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, takewhile
from pathlib import Path

import httpx2
import psutil
import torch

from arfnet_zoo import load, save
from arfnet_zoo.data.files import find_images
from benchmarks.serving.clients import Server, send, started
from benchmarks.workloads import ZOO

CLIENTS, SWAPS = 16, 10
MOST_SECONDS_A_SWAP, SECONDS_BETWEEN_SWAPS = 60, 3


def weights(server: Server) -> str:
    url = f"http://127.0.0.1:{server.port}/models"
    return httpx2.get(url, trust_env=False, timeout=30).json()[0]["weights"]


def swap(server: Server, model: torch.nn.Module, folder: Path) -> float:
    """Save other weights, and return the seconds until they are served."""
    old = weights(server)
    with torch.no_grad():
        next(model.parameters()).mul_(1.001)
    save(model, folder, overwrite=True)
    begun = time.perf_counter()
    while weights(server) == old:
        if time.perf_counter() - begun > MOST_SECONDS_A_SWAP:
            raise TimeoutError("The new weights were not swapped in.")
        time.sleep(0.5)
    return time.perf_counter() - begun


def main(name: str, images: list[bytes], folder: Path) -> None:
    model, stop = load(name), threading.Event()
    save(model, folder)
    with (
        started(*ZOO, "serve", folder, "--watch", image=images[0]) as server,
        ThreadPoolExecutor(1) as pool,
    ):

        def megabytes() -> int:
            time.sleep(SECONDS_BETWEEN_SWAPS)
            return psutil.Process(server.pid).memory_info().rss // 10**6

        stream = takewhile(lambda _: not stop.is_set(), cycle(images))
        clients = pool.submit(send, server, stream, CLIENTS)
        try:
            memory, seconds = [megabytes()], []
            for _ in range(SWAPS):
                seconds.append(round(swap(server, model, folder), 1))
                memory.append(megabytes())
        finally:
            stop.set()
        latencies = clients.result()
    print(f"{len(latencies)} requests, none failed; the slowest took {max(latencies):.1f} s")
    print(f"Seconds to swap: {seconds}\nMB, before the first swap and after each: {memory}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("images", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        files = find_images(args.images)[:200]
        main(args.model, [file.read_bytes() for file in files], Path(scratch) / "model")
