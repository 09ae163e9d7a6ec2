"""The main job on a real shift that needs no data of the user's: printed to handwritten digits."""

import random
import tempfile
from collections.abc import Iterable
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from sklearn.datasets import load_digits

from arfnet_zoo import evaluate, load, save, train
from arfnet_zoo.adaptation.study import Study

SIDE = 64
LABELS, ROUNDS, AUDIT = 32, 4, 16
_FONTS = (
    "DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono", "DejaVuSansMono-Bold",
    "DejaVuSerif", "DejaVuSerif-Bold", "DejaVuSerif-Italic", "STIXGeneral", "STIXGeneralBol",
    "STIXGeneralItalic", "cmb10", "cmr10", "cmss10", "cmtt10",
)  # fmt: skip


def write_printed_digits(folder: Path, per_class: int = 60) -> Path:
    """Class folders of digits drawn in the fonts that matplotlib ships."""
    chance = random.Random(0)
    fonts = Path(matplotlib.get_data_path(), "fonts", "ttf")
    for digit in "0123456789":
        (folder / digit).mkdir(parents=True)
        for number in range(per_class):
            font = ImageFont.truetype(fonts / f"{chance.choice(_FONTS)}.ttf", 2 * SIDE)
            page = Image.new("L", (4 * SIDE, 4 * SIDE))
            stroke = chance.randint(0, 6)
            ImageDraw.Draw(page).text((SIDE, SIDE), digit, 255, font, stroke_width=stroke)
            page = page.rotate(chance.uniform(-12, 12), Image.Resampling.BILINEAR)
            glyph = ImageOps.pad(page.crop(page.getbbox()), (SIDE, SIDE))
            # The handwritten digits were scanned at 8x8, so these are too.
            glyph.resize((8, 8), Image.Resampling.BOX).save(folder / digit / f"{number}.png")
    return folder


def write_handwritten_digits(folder: Path) -> Path:
    """Class folders of scikit-learn's 8x8 digits (Alpaydin and Kaynak, UCI, CC BY 4.0)."""
    digits = load_digits()
    for number, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        (folder / str(digit)).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray((pixels * 255 / 16).astype(np.uint8))
        image.save(folder / str(digit) / f"{number}.png")
    return folder


def run_demo(report: Path | None = None) -> None:
    with tempfile.TemporaryDirectory(prefix="arfnet-zoo-") as scratch:
        printed = write_printed_digits(Path(scratch, "printed"))
        handwritten = write_handwritten_digits(Path(scratch, "handwritten"))
        source = train(load("arfnet50", input_size=SIDE, crop_pct=1.0), printed, guides=())

        study = Study(source, handwritten, guides=())
        unaided = study.adapted({})
        answers: dict[Path, str | None] = {}
        for _ in range(ROUNDS):
            answers |= _truth(image.path for image in study.suggest(answers, LABELS // ROUNDS))
        taught = study.adapted(answers)
        audit = _truth(image.path for image in study.audit(taught, answers, AUDIT))
        taught = load(save(study.conclude(taught, audit, report), Path(scratch, "adapted")))

        others = _truth(path for path in study.paths if path not in answers)
        models = {"the source model": source, "no labels": unaided, f"{LABELS} labels": taught}
        scores = {title: evaluate(model, others).accuracy for title, model in models.items()}

    print(taught.adaptation)
    print("\nTrained on printed digits, and adapted to handwritten ones.")
    print(f"Accuracy on the {len(others):,} handwritten digits whose labels were not learned:")
    for title, accuracy in scores.items():
        print(f"  with {title + ':':18} {accuracy:.1%}")


def _truth(paths: Iterable[Path | None]) -> dict[Path, str | None]:
    """The answers that a person would give, taken from the class folders."""
    return {path: path.parent.name for path in paths if path}
