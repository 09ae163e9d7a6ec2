"""Classify images with an exported file, and only ONNX Runtime, Pillow and NumPy.

python run_export.py model.onnx photo.jpg [more.jpg ...]
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def prepare(path: str, steps: dict) -> np.ndarray:
    """The `[1, C, H, W]` input for an 8-bit image: resized, cropped and normalised."""
    channels, height, width = steps["input_size"]
    upright = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    size = int(width / steps["crop_pct"]), int(height / steps["crop_pct"])
    if steps["crop_mode"] != "squash":
        pick = min if steps["crop_mode"] == "border" else max
        scale = pick(size[0] / image.width, size[1] / image.height)
        size = int(image.width * scale + 1e-6), int(image.height * scale + 1e-6)
    image = image.resize(size, Image.Resampling[steps["interpolation"].upper()])
    crop = Image.new("RGB", (width, height), tuple(round(255 * x) for x in (steps["mean"] * 3)[:3]))
    crop.paste(image, (-round((size[0] - width) / 2), -round((size[1] - height) / 2)))
    pixels = np.atleast_3d(crop.convert("L") if channels == 1 else crop) / 255
    pixels = (pixels[..., :: -1 if steps.get("bgr") else 1] - steps["mean"]) / steps["std"]
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


session = onnxruntime.InferenceSession(sys.argv[1])
facts = json.loads(session.get_modelmeta().custom_metadata_map["arfnet_zoo"])
for path in sys.argv[2:]:
    (logits,) = session.run(["logits"], {"images": prepare(path, facts["preprocessing"])})
    print(path, facts["label_names"][logits.argmax()])
