"""The model card of a saved or published model."""

import re
from typing import Any

from arfnet_zoo.hub.architecture import is_timm
from arfnet_zoo.hub.loading import SECTION
from arfnet_zoo.labelling.averages import LEAST_AVERAGED
from arfnet_zoo.models.attachments import AVERAGES
from arfnet_zoo.models.catalogue import CHECKPOINTS, TRUNKS
from arfnet_zoo.models.record import Adaptation
from arfnet_zoo.system.outputs import ATTACHED_FILES, CARD_FILE

_CLASSES_SHOWN = 100

# The header names no licence: that is for the model's owner to choose.
_CARD = """---
library_name: {library}
pipeline_tag: image-classification
tags:
- {library}
- arfnet-zoo
---
# {architecture}

An image classifier with {count} classes, saved by arfnet-zoo.

```python
{usage}
```

## Origin

{origin}

## Classes

{classes}
"""

_AVERAGES = f"""
## Unfamiliar images

`{ATTACHED_FILES[AVERAGES]}` derives from the images that this model was last trained on or adapted
to. It holds averages of their features, each over at least {LEAST_AVERAGED} different images, and
their class shares. arfnet-zoo uses it to flag images that are unlike those. To leave it out, give
`--no-averages` to `train`, `adapt`, `review`, `export` or `publish`.
"""

_USAGE = {
    "timm": """import timm
import arfnet_zoo  # registers the ARFNet architectures with timm

model = timm.create_model("{location}", pretrained=True).eval()""",
    "transformers": """from transformers import pipeline

classify = pipeline("image-classification", "{place}")""",
    "pytorch": """import arfnet_zoo

model = arfnet_zoo.load("{location}")""",
}


def model_card(config: dict[str, Any], names: list[str], hub_id: str | None) -> str:
    more = ["... (all are in config.json)"] if len(names) > _CLASSES_SHOWN else []
    library = "pytorch" if config[SECTION].get("layers") else "timm"
    library = library if "architecture" in config else "transformers"
    place = hub_id or "path/to/this/folder"
    location = f"hf-hub:{place}" if hub_id else f"local-dir:{place}"
    card = _CARD.format(
        library=library,
        architecture=config.get("architecture") or config["model_type"],
        count=len(names),
        usage=_USAGE[library].format(location=location, place=place),
        origin=_origin(config),
        classes=_verbatim("\n".join(names[:_CLASSES_SHOWN] + more)),
    )
    if adaptation := config[SECTION]["adaptation"]:
        card += f"\n## Adaptation\n\n{_verbatim(str(Adaptation(**adaptation)))}\n"
    return card + (_AVERAGES if config[SECTION].get(AVERAGES) else "")


def _origin(config: dict[str, Any]) -> str:
    if not is_timm(config):
        return f"Built on `{config.get('architecture') or 'transformers:' + config['model_type']}`."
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
