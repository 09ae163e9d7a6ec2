"""A clean folder against the same with four near-copies of each image and 100 blank frames.

python -m benchmarks.accuracy.copies path/to/data
"""

import argparse
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from arfnet_zoo.guides.registry import DEFAULT_GUIDES
from benchmarks.pool import CACHE, Files, Pool

TASKS = [
    ("steel_defects/x_sdd", "steel_defects/neu"),
    ("potato/plantvillage", "potato/pld"),
    ("digits/mnist", "digits/usps"),
]
SAMPLE = 200


def near_copy(image: Image.Image, chance: random.Random) -> Image.Image:
    """Like a nearby video frame: zoomed and moved by up to 6%, relit by up to 5%, and noisy."""
    zoom = chance.uniform(0.94, 1)
    left, top = (chance.uniform(0, 1 - zoom) * side for side in image.size)
    box = left, top, left + zoom * image.width, top + zoom * image.height
    moved = image.resize(image.size, Image.Resampling.BICUBIC, box)
    pixels = np.asarray(ImageEnhance.Brightness(moved).enhance(chance.uniform(0.95, 1.05)))
    noise = np.random.default_rng(chance.getrandbits(32)).normal(0, 2, pixels.shape)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def write_extras(files: Files, folder: Path) -> Files:
    chance = random.Random(0)
    if not folder.exists():
        folder.mkdir(parents=True)
        for number, file in enumerate(files * 4):
            copy = near_copy(Image.open(file).convert("RGB"), chance)
            copy.save(folder / f"{number}.jpg", quality=chance.randint(75, 95))
        for number in range(100):
            Image.new("L", (224, 224), chance.randrange(256)).save(folder / f"blank-{number}.png")
    return sorted(folder.iterdir())


def main(root: Path) -> None:
    pool = Pool(root)
    print("| task | guides | source | clean | with copies and blanks |")
    for start, target in TASKS:
        source, files = pool.source(start), pool.files(target)[:SAMPLE]
        extras = write_extras(files, CACHE / "copies" / target)
        for guides in (DEFAULT_GUIDES, ()):
            outcomes = (pool.adapt(source, images, guides) for images in (files, files + extras))
            (before, clean), (_, copied) = (pool.accuracy(source, x, files) for x in outcomes)
            cells = f"{before:.1f} | {clean:.1f} | {copied:.1f}"
            print(f"| {target} | {'default' if guides else 'none'} | {cells} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    main(parser.parse_args().root)
