"""Adapt a checkpoint of your own, with your own loader, and take the weights back to your own code.

python examples/own_model.py CHECKPOINT IMAGE_DIR OUT
"""

import sys

from safetensors.torch import load_file
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

from arfnet_zoo import adapt, import_model, save

checkpoint, images, output = sys.argv[1:]

# Describe the model as it was trained. The names go in the order of its outputs.
names, side, mean, std = ["blue", "green", "red"], 128, (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)
model = import_model(
    checkpoint, "resnet18", classes=names, input_size=side, mean=mean, std=std, crop_pct=1.0
)

steps = [transforms.Resize(side), transforms.CenterCrop(side), transforms.ToTensor()]
dataset = datasets.ImageFolder(
    images, transforms.Compose([*steps, transforms.Normalize(mean, std)])
)
adapt(model, DataLoader(dataset, batch_size=32, shuffle=True), guides=("dinov2",))
folder = save(model, output)

# From here on, arfnet-zoo is not needed.
mine = models.resnet18(num_classes=len(names))
mine.load_state_dict(load_file(folder / "model.safetensors"))
