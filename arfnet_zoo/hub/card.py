"""The model card of a saved or published model."""

import re
from typing import Any

from arfnet_zoo.hub.loading import SECTION
from arfnet_zoo.models.catalogue import CHECKPOINTS, TRUNKS
from arfnet_zoo.models.record import Adaptation
from arfnet_zoo.system.outputs import CARD_FILE

_CLASSES_SHOWN = 100

# The header names no licence: that is for the model's owner to choose.
_CARD = """---
library_name: timm
pipeline_tag: image-classification
tags:
- timm
- arfnet-zoo
---
# {architecture}

An image classifier with {count} classes, saved by arfnet-zoo.

```python
import timm
import arfnet_zoo  # registers the ARFNet architectures with timm

model = timm.create_model("{location}", pretrained=True).eval()
```

## Origin

{origin}

## Classes

{classes}
"""


def model_card(config: dict[str, Any], hub_id: str | None) -> str:
    names = config.get("label_names", [])
    more = ["... (all are in config.json)"] if len(names) > _CLASSES_SHOWN else []
    card = _CARD.format(
        architecture=config["architecture"],
        count=len(names),
        location=f"hf-hub:{hub_id}" if hub_id else "local-dir:path/to/this/folder",
        origin=_origin(config),
        classes=_verbatim("\n".join(names[:_CLASSES_SHOWN] + more)),
    )
    if adaptation := config[SECTION]["adaptation"]:
        card += f"\n## Adaptation\n\n{_verbatim(str(Adaptation(**adaptation)))}\n"
    return card


def _origin(config: dict[str, Any]) -> str:
    name = f"{config['architecture']}.{config['pretrained_cfg'].get('tag')}"
    if name in TRUNKS:
        trunk = TRUNKS[name]
        return (
            f"Started from `{trunk['hf_hub_id'].partition('@')[0]}` (licence: {trunk['license']}). "
            "The attention and fusion modules are untrained, an exact identity, unless `train` or "
            "`adapt` has since changed them."
        )
    if (card := CHECKPOINTS / name / CARD_FILE).is_file():
        terms = card.read_text(encoding="utf-8").partition("## Data and licence\n")[2]
        return f"Started from the zoo's `{name}`.\n{terms.partition('##')[0].rstrip()}"
    return f"Built on timm's `{config['architecture']}`."


def _verbatim(text: str) -> str:
    """A code block that no class name can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
