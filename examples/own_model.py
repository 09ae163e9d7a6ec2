"""Take your own fine-tuned timm weights, and your own loader, to a folder that the commands accept.

python examples/own_model.py WEIGHTS.safetensors IMAGE_DIR OUT
"""

import sys

import timm
from safetensors.torch import load_file
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from arfnet_zoo import adapt, configure, save

weights, images, output = sys.argv[1:]

# Describe the model as it was trained. The names go in the order of its outputs.
names, side, mean, std = ["blue", "green", "red"], 128, (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)
model = timm.create_model("resnet18", num_classes=len(names))
model.load_state_dict(load_file(weights))
configure(model, classes=names, input_size=side, mean=mean, std=std, crop_pct=1.0)
# save(model, ...) would work from here on.

steps = [transforms.Resize(side), transforms.CenterCrop(side), transforms.ToTensor()]
dataset = datasets.ImageFolder(
    images, transforms.Compose([*steps, transforms.Normalize(mean, std)])
)
adapt(model, DataLoader(dataset, batch_size=32, shuffle=True), guides=("dinov2",))
save(model, output)
