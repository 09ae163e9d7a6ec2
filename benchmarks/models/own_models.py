"""Each kind of model that people bring, from Office-31's amazon to a sample of its webcam.

python -m benchmarks.models.own_models DATA_DIR [KIND...]

Every model's head is trained here, in plain torch, on amazon. The trunks are pretrained, except
CrossViT's, which is random. A row gives the largest difference from its own library's
probabilities, the accuracy on webcam before and after `adapt`, `save` and `load`, and that
difference again once the saved weights have gone back into the user's own model.
"""

import argparse
import copy
import functools
import random
import sys
import tempfile
import warnings
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
import torchvision
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.utils import parametrizations, weight_norm

from arfnet_zoo import adapt, class_names, configure, evaluate, import_model, load, predict, save

# Things that look alike, so that there are mistakes to mend.
CLASSES = [
    "desktop_computer", "laptop_computer", "letter_tray", "monitor", "printer", "projector",
    "punchers", "speaker", "stapler", "tape_dispenser",
]  # fmt: skip
PAIR = ["punchers", "stapler"]
PER_CLASS = {"amazon": 10, "webcam": 15}
COMPARED = 16  # As many as make predict use its fast copy.
RESNET, CROSSVIT, WIDTH = "resnet18.a1_in1k", "crossvit_tiny_240", 512
DATA = Path(sys.argv[1])


def sample(domain, names=CLASSES):
    return {
        path: name
        for name in names
        for path in random.Random(0).sample(
            sorted((DATA / "office31" / domain / name).iterdir()), PER_CLASS[domain]
        )
    }


def prepared(paths, transform):
    return torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])


def probabilities(output):
    """As the model's owner reads its output."""
    scores = getattr(output, "logits", output)
    if scores.shape[1] == 1:
        return torch.cat([1 - scores.sigmoid(), scores.sigmoid()], 1)
    is_softmax = (scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-4).all()
    return scores if is_softmax else scores.softmax(1)


def fit(parameters, forward, names=CLASSES):
    labels = torch.tensor([names.index(name) for name in sample("amazon", names).values()])
    optimiser = torch.optim.Adam(parameters, 1e-3, weight_decay=1e-3)
    for _ in range(300):
        optimiser.zero_grad()
        F.nll_loss(probabilities(forward()).clamp_min(1e-9).log(), labels).backward()
        optimiser.step()


@functools.cache
def backbone(name):
    model = timm.create_model(name, pretrained=name == RESNET).eval()
    return model, timm.data.create_transform(**timm.data.resolve_data_config(model=model))


@functools.cache
@torch.no_grad()
def features(name, names):
    model, transform = backbone(name)
    batches = prepared(sample("amazon", names), transform).split(16)
    return torch.cat([model.forward_head(model.forward_features(x), True) for x in batches])


def resnet(head, names=CLASSES):
    fit(head.parameters(), lambda: head(features(RESNET, tuple(names))), names)
    model = copy.deepcopy(backbone(RESNET)[0])
    model.fc = head
    return model.eval()


def last(width=WIDTH):
    return nn.Linear(width, len(CLASSES))


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = resnet(last())
        self.head, self.trunk.fc = self.trunk.fc, nn.Identity()

    def forward(self, images):
        return F.softmax(self.head(self.trunk(images)), 1)


# Each kind gives the user's model, ours of it, and the user's transform.
def by_hand(build, names=CLASSES):
    return lambda _: (
        build_seeded(build),
        configure(build_seeded(build), classes=names),
        backbone(RESNET)[1],
    )


def build_seeded(build):
    torch.manual_seed(0)
    return build().eval()


def with_head(build):
    return by_hand(lambda: resnet(build()))


def checkpoint(file, layout, library="timm"):
    def kind(folder):
        theirs = resnet(last())
        if library == "torchvision":
            state, theirs = theirs.state_dict(), torchvision.models.resnet18(num_classes=10).eval()
            theirs.load_state_dict(state)
        write = save_file if file.endswith(".safetensors") else torch.save
        write(layout(theirs.state_dict()), folder / file)
        settings = {"crop_pct": 0.95, "interpolation": "bicubic"}
        ours = import_model(folder / file, f"{library}:resnet18", classes=CLASSES, **settings)
        return theirs, ours, backbone(RESNET)[1]

    return kind


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def crossvit():
    model, inputs = copy.deepcopy(backbone(CROSSVIT)[0]), features(CROSSVIT, tuple(CLASSES))
    model.reset_classifier(len(CLASSES))
    parts = list(zip(model.head, inputs.split(model.embed_dim, 1), strict=True))
    fit(model.head.parameters(), lambda: sum(head(x) for head, x in parts) / len(parts))
    return model


def several_heads(_):
    theirs = build_seeded(crossvit)
    return theirs, configure(copy.deepcopy(theirs), classes=CLASSES), backbone(CROSSVIT)[1]


def from_transformers(hub_id, folder):
    reader = transformers.AutoModelForImageClassification
    processor = transformers.AutoImageProcessor.from_pretrained(hub_id)

    def transform(image):
        return processor(image, return_tensors="pt")["pixel_values"][0]

    gap = difference(reader.from_pretrained(hub_id), load(f"hf-hub:{hub_id}"), transform)
    print(f"| {hub_id}, as on the Hub | {gap:.0e} | | | |", flush=True)
    theirs = reader.from_pretrained(
        hub_id, id2label=dict(enumerate(CLASSES)), ignore_mismatched_sizes=True
    )
    inputs = []
    with (
        torch.no_grad(),
        theirs.classifier.register_forward_pre_hook(lambda _, x: inputs.append(x[0].clone())),
    ):
        for batch in prepared(sample("amazon"), transform).split(16):
            theirs(batch)
    fit(theirs.classifier.parameters(), lambda: theirs.classifier(torch.cat(inputs)))
    theirs.save_pretrained(folder / "theirs")
    processor.save_pretrained(folder / "theirs")
    return theirs, load(folder / "theirs"), transform


KINDS = {
    "torchvision.pth": checkpoint("best.pth", dict, "torchvision"),
    "parallel.pt": checkpoint("best.pt", functools.partial(under, "module._orig_mod.")),
    "lightning.ckpt": checkpoint("best.ckpt", lambda s: {"state_dict": under("model.", s)}),
    "timm.pth.tar": checkpoint(
        "best.pth.tar", lambda s: {"args": argparse.Namespace(lr=0.1), "state_dict_ema": s}
    ),
    "timm.safetensors": checkpoint("best.safetensors", dict),
    "dropout": with_head(lambda: nn.Sequential(nn.Dropout(), last())),
    "mlp": with_head(lambda: nn.Sequential(nn.Linear(WIDTH, 256), nn.ReLU(), last(256))),
    "shot": with_head(
        lambda: nn.Sequential(nn.Linear(WIDTH, 256), nn.BatchNorm1d(256), weight_norm(last(256)))
    ),
    "weight_norm": with_head(lambda: weight_norm(last())),
    "parametrized": with_head(lambda: parametrizations.weight_norm(last())),
    "softmax": with_head(lambda: nn.Sequential(last(), nn.Softmax(1))),
    "own_class": by_hand(Own),
    "single_logit": by_hand(lambda: resnet(nn.Linear(WIDTH, 1), PAIR), PAIR),
    "crossvit": several_heads,
    **{
        hub_id: functools.partial(from_transformers, hub_id)
        for hub_id in ("microsoft/resnet-50", "google/vit-base-patch16-224")
    },
}


@torch.no_grad()
def difference(theirs, ours, transform):
    images = prepared(random.Random(0).sample(list(sample("webcam")), COMPARED), transform)
    names = class_names(ours)
    answers = [dict(answer.top) for answer in predict(ours, images, top_k=len(names))]
    given = torch.tensor([[answer[name] for name in names] for answer in answers])
    return float((given - probabilities(theirs(images))).abs().max())


def row(kind, folder):
    torch.manual_seed(0)
    theirs, ours, transform = KINDS[kind](folder)
    webcam = sample("webcam", class_names(ours))
    gap, before = difference(theirs, ours, transform), evaluate(ours, webcam).accuracy
    saved = save(adapt(ours, list(webcam), guides=()), folder / "adapted")
    loaded = load(saved)
    if isinstance(theirs, transformers.PreTrainedModel):
        theirs = type(theirs).from_pretrained(saved)
    else:
        theirs.load_state_dict(load_file(saved / "model.safetensors"))
    after = f"{evaluate(loaded, webcam).accuracy:.1%}" + " (kept)" * loaded.adaptation.kept_source
    back = difference(theirs, loaded, transform)
    return f"| {kind} | {gap:.0e} | {before:.1%} | {after} | {back:.0e} |"


def main():
    warnings.filterwarnings("ignore", ".*weight_norm", FutureWarning)
    print("| kind | difference | before | after | difference after |" + "\n" + "| --- " * 5 + "|")
    for kind in sys.argv[2:] or KINDS:
        with tempfile.TemporaryDirectory() as folder:
            print(row(kind, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
