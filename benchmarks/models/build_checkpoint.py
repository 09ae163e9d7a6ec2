"""Train an Office-31 source checkpoint, measure it and write its folder in `hub_configs`.

python -m benchmarks.models.build_checkpoint arfnet50.office31_amazon path/to/office31
"""

import argparse
import json
from pathlib import Path

import torch
from safetensors.torch import save_file

from arfnet_zoo import class_names, evaluate, load, train
from arfnet_zoo.data.files import find_images
from arfnet_zoo.guides.heads import guide_heads
from arfnet_zoo.models.catalogue import CHANGES_FILE, CHECKPOINTS, trunk_config
from arfnet_zoo.system.outputs import ATTACHED_FILES

DOMAINS = ("amazon", "dslr", "webcam")
IMAGES_SEEN = 2000

CARD = """---
library_name: timm
pipeline_tag: image-classification
---
# {name}

A source model for the 31 classes of Office-31, trained on its `{domain}` domain. It is the trunk
`{trunk}`, unchanged, plus the tensors in `changes.safetensors`.
{trained}
`guide_heads.safetensors` holds linear heads on the two default guides, which only `adapt` uses.

```python
import timm
import arfnet_zoo  # registers the ARFNet architectures with timm

model = timm.create_model("{name}", pretrained=True).eval()
```

## Accuracy before adaptation

Every image of each other domain, one centre crop, in bf16 on a CPU.

| domain | accuracy (%) |
| --- | --- |
{rows}

## Data and licence

Trained on the {images} `{domain}` images of Office-31, collected and labelled by Saenko, Kulis,
Fritz and Darrell (ECCV 2010). The data set states no licence, so treat these weights as for
research. The trunk's licence is {licence}.

## Rebuilding

```sh
python -m benchmarks.models.build_checkpoint {name} path/to/office31
```
"""


def build(name: str, root: Path) -> None:
    architecture, _, domain = name.partition(".office31_")
    images = len(find_images(root / domain))
    model = load(architecture)
    trunk = {key: value.clone() for key, value in model.state_dict().items()}
    if architecture == "arfnet50":
        train(model, root / domain, trunk=False, freeze=0, epochs=-(-IMAGES_SEEN // images))
        trained = "The head and the attention and fusion modules of all four stages are trained."
    else:
        train(model, root / domain, epochs=0)
        trained = "Only the head is trained; attention and fusion are untrained, an exact identity."

    heads = guide_heads(model)
    changes = {
        key: (value.half() if value.is_floating_point() else value).contiguous()
        for key, value in model.state_dict().items()
        if key not in trunk or not torch.equal(value, trunk[key])
    }
    model.load_state_dict(changes, strict=False)  # Measure what is shipped, rounding included.
    accuracy = {d: round(evaluate(model, root / d).accuracy, 4) for d in DOMAINS if d != domain}

    folder = CHECKPOINTS / name
    folder.mkdir(exist_ok=True)
    save_file(changes, folder / CHANGES_FILE)
    parts = {f"{g}.{k}": v.half() for g, head in heads.items() for k, v in vars(head).items()}
    save_file(parts, folder / ATTACHED_FILES["guide_heads"])
    config = {
        "architecture": architecture,
        "trained_on": f"Office-31 {domain}",
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "accuracy": accuracy,
        "num_classes": model.num_classes,
        "label_names": class_names(model),
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    card = CARD.format(
        name=name,
        domain=domain,
        images=images,
        trained=trained,
        trunk=trunk_config(architecture)["hf_hub_id"].partition("@")[0],
        licence=trunk_config(architecture)["license"],
        rows="\n".join(f"| {other} | {100 * value:.1f} |" for other, value in accuracy.items()),
    )
    (folder / "README.md").write_text(card)
    print(name, accuracy, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("root", type=Path)
    args = parser.parse_args()
    build(args.name, args.root)
