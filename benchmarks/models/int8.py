"""`export --int8` with its defaults, for four models that were adapted from amazon to webcam.

python -m benchmarks.models.int8 path/to/office31 [--models resnet18.a1_in1k] [--keep FOLDER]

Sources other than the shipped one are a head fitted on 20 images a class. No guide is used.
"""

import argparse
import tempfile
from pathlib import Path

from arfnet_zoo import adapt, evaluate, export, load, save, train, tune_process
from arfnet_zoo.data.files import find_images

MODELS = (
    "arfnet50.office31_amazon",
    "resnet18.a1_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0.ra_in1k",
)
PER_CLASS = 20


def row(name: str, root: Path, folder: Path) -> str:
    model, target = load(name), root / "webcam"
    if name != MODELS[0]:
        classes = sorted((root / "amazon").iterdir())
        sample = [file for own in classes for file in find_images(own)[:PER_CLASS]]
        train(model, {file: file.parent.name for file in sample}, epochs=0, guides=())
    save(adapt(model, target, guides=()), folder / name)
    done = export(model, folder / f"{name}.onnx", int8=target)
    exact, rounded = (evaluate(one, target).accuracy for one in (model, load(done.path)))
    return (
        f"| {name} | {100 * exact:.1f} | {100 * rounded:.1f} | {done.agreement:.1%} | "
        f"{done.path.stat().st_size / 1e6:.1f} | {done.arithmetic} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--keep", type=Path, help="a folder to save the models and exports in")
    args = parser.parse_args()
    tune_process()
    print("| model | float | int8 | agreement | MB | arithmetic |")
    with tempfile.TemporaryDirectory() as scratch:
        for model_name in args.models:
            print(row(model_name, args.root, args.keep or Path(scratch)), flush=True)
