"""Seconds for each feature through Python, the command line and HTTP.

python -m benchmarks.speed.timings path/to/office31/amazon [--counts 10 1000] [--features predict]

Python times leave out importing, loading and saving; commands include everything. HTTP is a warm
server with 16 clients. A shared machine's speed drifts, so a Python call is timed inside its
command, and the bare forward pass before and after each row. Rows are printed as they come.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from statistics import mean

import torch

import arfnet_zoo
from arfnet_zoo.adaptation import distilling
from arfnet_zoo.data.files import find_images
from arfnet_zoo.exporting import api as exporting
from arfnet_zoo.inference.predicting import Predictor
from benchmarks.serving.clients import send, started, wait_until_ready
from benchmarks.workloads import ZOO, copies, photos, run

MODEL = "arfnet50.office31_webcam"
OTHER_MODEL = "arfnet50.office31_dslr"
LABELS = 8
FEATURES = (
    *("start", "predict", "evaluate", "against", "train", "adapt"),
    *("suggest", "labels", "distill", "export"),
)
# These refuse fewer images.
LEAST_IMAGES = {"distill": distilling.LEAST_IMAGES, "export": exporting.LEAST_IMAGES}
STOPWATCH = sys.executable, "-m", "benchmarks.speed.stopwatch"
OUTPUTS = {"suggest": "asked.csv"}


def timed(work: Callable[..., object], *arguments: object, **options: object) -> float:
    begun = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - begun


def forward(predictor: Predictor) -> float:
    """Seconds an image in the bare forward pass, on frames that are ready."""
    frames = torch.randint(256, (predictor.batch_size, 256, 256, 3), dtype=torch.uint8)
    predictor.classify(frames)
    return mean(timed(predictor.classify, frames) for _ in range(4)) / len(frames)


def request(feature: str, folder: Path, scratch: Path) -> tuple[str, dict[str, object]]:
    """The verb behind a feature, and its options."""
    labels = scratch / "labels.csv"
    rows = (f"{path.resolve()},{path.parent.name}\n" for path in find_images(folder)[:LABELS])
    labels.write_text("path,label\n" + "".join(rows))
    return {
        "against": ("evaluate", {"against": OTHER_MODEL}),
        "labels": ("adapt", {"labels": labels}),
        "export": ("export", {"int8": folder, "min_agreement": 0}),
    }.get(feature, (feature, {}))


def seconds_by_interface(feature: str, folder: Path, scratch: Path) -> list[float]:
    """Python, the command and, for `predict`, HTTP."""
    verb, options = request(feature, folder, scratch)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    inputs = [] if verb == "export" else [folder]
    output = [] if verb == "evaluate" else ["-o", scratch / OUTPUTS.get(verb, "out")]
    inside = scratch / "seconds"
    command = run(*STOPWATCH, inside, verb, MODEL, *inputs, *flags, *output).seconds
    if verb != "predict":
        return [float(inside.read_text()), command]
    # This command streams its rows, and does not call the function.
    return [timed(arfnet_zoo.predict, arfnet_zoo.load(MODEL), folder), command, over_http(folder)]


def over_http(folder: Path) -> float:
    paths = find_images(folder)
    with started(*ZOO, "serve", MODEL, image=paths[0].read_bytes()) as server:
        wait_until_ready(server)
        return timed(send, server, (path.read_bytes() for path in paths), 16)


def cold_starts(image: Path) -> None:
    commands = {
        "import timm": (sys.executable, "-c", "import timm"),
        "--help": (*ZOO, "--help"),
        "list": (*ZOO, "list"),
        "predict, one image": (*ZOO, "predict", MODEL, image),
    }
    rounds = [[run(*command).seconds for command in commands.values()] for _ in range(5)]
    for name, seconds in zip(commands, torch.tensor(rounds).median(0).values, strict=True):
        print(f"| {name} | {seconds:.1f} |", flush=True)
    begun = time.perf_counter()
    with started(*ZOO, "serve", MODEL, image=image.read_bytes()):
        print(f"| serve, to the first answer | {time.perf_counter() - begun:.1f} |")


def main(args: argparse.Namespace) -> None:
    arfnet_zoo.tune_process()
    folders = {str(count): copies(args.folder, count) for count in args.counts}
    folders |= {f"{count} photos": photos(args.folder, count) for count in args.photos}
    if "start" in args.features:
        cold_starts(find_images(args.folder)[0])
    predictor = Predictor(arfnet_zoo.load(MODEL))
    before = forward(predictor)
    print("| feature | images | forward pass | Python | command | HTTP |")
    for (size, folder), feature in product(folders.items(), args.features):
        count = len(find_images(folder))
        if feature == "start" or count < LEAST_IMAGES.get(feature, 0):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            seconds = seconds_by_interface(feature, folder, Path(scratch))
        after = forward(predictor)
        cells = (f"{cell:.1f}" for cell in (count * (before + after) / 2, *seconds))
        print(f"| {feature} | {size} | {' | '.join(cells)} |", flush=True)
        before = after


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    several = partial(parser.add_argument, nargs="*")
    several("--counts", type=int, default=[10, 1_000])
    several("--photos", type=int, default=[100], help="counts of 12-megapixel photos")
    several("--features", choices=FEATURES, default=FEATURES)
    main(parser.parse_args())
