"""Seconds for each feature through Python, the command line and HTTP.

python -m benchmarks.speed.timings path/to/office31/amazon [--counts 10 1000] [--features predict]

Python times leave out importing and loading; commands include everything. HTTP is a warm server
with 16 clients. Rows are printed as they come.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import torch

import arfnet_zoo
from arfnet_zoo.adaptation import distilling, result
from arfnet_zoo.data.files import find_images
from arfnet_zoo.exporting import api as exporting
from arfnet_zoo.inference.predicting import Predictor
from benchmarks.serving.clients import send, started, wait_until_ready
from benchmarks.workloads import ZOO, copies, photos, run

MODEL = "arfnet50.office31_webcam"
OTHER_MODEL = "arfnet50.office31_dslr"
LABELS = 8
FEATURES = (
    *("start", "forward", "predict", "evaluate", "against", "train", "adapt", "report"),
    *("suggest", "labels", "distill", "export"),
)
# These refuse fewer images.
LEAST_IMAGES = {"distill": distilling.LEAST_IMAGES, "export": exporting.LEAST_IMAGES}
OUTPUTS = {"suggest": "asked.csv"}
INTERFACES = ("python", "command", "http")


def timed(work: Callable[..., object], *arguments: object, **options: object) -> float:
    begun = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - begun


def forward(count: int) -> float:
    """The bare forward pass, on frames that are ready; 256 are timed at most."""
    predictor = Predictor(arfnet_zoo.load(MODEL))
    frames = torch.randint(256, (min(count, 256), 256, 256, 3), dtype=torch.uint8)
    batches = frames.split(predictor.batch_size)
    predictor.classify(batches[0])
    return sum(timed(predictor.classify, batch) for batch in batches) * count / len(frames)


def report(folder: Path, scratch: Path) -> float:
    """The report alone. The first in a process pays for importing t-SNE."""
    with mock.patch.object(result, "write_report") as held_back:
        arfnet_zoo.adapt(arfnet_zoo.load(MODEL), folder, guides=(), report=scratch / "report.html")
    return timed(result.write_report, *held_back.call_args.args)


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


def in_python(feature: str, folder: Path, scratch: Path) -> float:
    if feature == "forward":
        return forward(len(find_images(folder)))
    if feature == "report":
        return report(folder, scratch)
    verb, options = request(feature, folder, scratch)
    if "against" in options:
        options["against"] = arfnet_zoo.load(OTHER_MODEL)
    subject = scratch / "out" if verb == "export" else folder
    return timed(getattr(arfnet_zoo, verb), arfnet_zoo.load(MODEL), subject, **options)


def as_command(feature: str, folder: Path, scratch: Path) -> float:
    verb, options = request(feature, folder, scratch)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    inputs = [] if verb == "export" else [folder]
    output = [] if verb == "evaluate" else ["-o", scratch / OUTPUTS.get(verb, "out")]
    return run(*ZOO, verb, MODEL, *inputs, *flags, *output).seconds


def over_http(feature: str, folder: Path, scratch: Path) -> float:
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
        print(f"| {name} | | command | {seconds:.1f} |", flush=True)
    begun = time.perf_counter()
    with started(*ZOO, "serve", MODEL, image=image.read_bytes()):
        print(f"| serve, to the first answer | | http | {time.perf_counter() - begun:.1f} |")


def main(args: argparse.Namespace) -> None:
    arfnet_zoo.tune_process()
    folders = {str(count): copies(args.folder, count) for count in args.counts}
    folders |= {f"{count} photos": photos(args.folder, count) for count in args.photos}
    print("| feature | images | interface | seconds |")
    if "start" in args.features:
        cold_starts(find_images(args.folder)[0])
    ways = dict(zip(INTERFACES, (in_python, as_command, over_http), strict=True))
    offered = {
        "start": (),
        "forward": INTERFACES[:1],
        "report": INTERFACES[:1],
        "predict": INTERFACES,
    }
    for size, folder in folders.items():
        for feature in args.features:
            if len(find_images(folder)) < LEAST_IMAGES.get(feature, 0):
                continue
            for interface in offered.get(feature, INTERFACES[:2]):
                if interface in args.interfaces:
                    with tempfile.TemporaryDirectory() as scratch:
                        seconds = ways[interface](feature, folder, Path(scratch))
                    print(f"| {feature} | {size} | {interface} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    several = partial(parser.add_argument, nargs="*")
    several("--counts", type=int, default=[10, 1_000])
    several("--photos", type=int, default=[100], help="counts of 12-megapixel photos")
    several("--features", choices=FEATURES, default=FEATURES)
    several("--interfaces", choices=INTERFACES, default=INTERFACES)
    main(parser.parse_args())
