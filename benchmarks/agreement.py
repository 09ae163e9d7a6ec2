"""How often the default fast path and exports give the label of the fp32 library.

python benchmarks/agreement.py path/to/images MODEL [EXPORT...]
"""

import argparse
import os
from pathlib import Path

from arfnet_zoo import load, predict

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("models", nargs="+")
    args = parser.parse_args()
    found = {model: predict(load(model), args.images) for model in args.models}
    os.environ["ARFNET_ZOO_PRECISION"] = "fp32"
    exact = predict(load(args.models[0]), args.images)
    for model, predictions in found.items():
        same = sum(a.label == b.label for a, b in zip(predictions, exact, strict=True))
        print(f"{model}: {same / len(exact):.2%} of {len(exact)}")
