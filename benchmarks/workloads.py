"""Folders of any size made from real images, and stopwatches."""

import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import torch
from PIL import Image, ImageFilter, ImageOps

from arfnet_zoo.data.files import find_images

ZOO = sys.executable, "-m", "arfnet_zoo"
CACHE = Path(__file__).parent / "cache"


def copies(source: Path, count: int) -> Path:
    """Class folders of `count` randomly cropped and mirrored copies of a domain's images."""
    folder, chance = CACHE / f"{source.name}-{count}", random.Random(0)
    if folder.exists():
        return folder
    paths = find_images(source)
    chance.shuffle(paths)
    for number, path in zip(range(count), cycle(paths)):
        image = Image.open(path).convert("RGB")
        image = ImageOps.crop(image, tuple(chance.randrange(min(image.size) // 8) for _ in "ltrb"))
        image = ImageOps.mirror(image) if chance.random() < 0.5 else image
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        image.save(folder / path.parent.name / f"{number}.jpg", quality=90)
    return folder


def photos(source: Path, count: int) -> Path:
    """12-megapixel JPEGs: enlarged images, with enough grain to weigh what a phone's do."""
    folder, size = CACHE / f"{source.name}-photos-{count}", (4000, 3000)
    if folder.exists():
        return folder
    grain = Image.effect_noise(size, 64).filter(ImageFilter.BoxBlur(0.3)).convert("RGB")
    for number, path in enumerate(random.Random(0).sample(find_images(source), count)):
        image = Image.blend(ImageOps.fit(Image.open(path).convert("RGB"), size), grain, 0.08)
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        image.save(folder / path.parent.name / f"{number}.jpg", quality=90)
    return folder


def clock() -> float:
    """Seconds, once the GPU has done what it was given."""
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


@dataclass(frozen=True)
class Cost:
    seconds: float
    processor_seconds: float
    gigabytes: float


def run(*command: object) -> Cost:
    """Run a command to its end, with its output on standard error. The memory is its peak."""
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, process.args)
    seconds = time.perf_counter() - started
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)
