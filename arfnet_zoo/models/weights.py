"""Turning a trunk's checkpoint into a complete ARFNet state, and refusing anything less."""

from typing import Any

from timm.models import byobnet, vision_transformer
from torch import Tensor

from arfnet_zoo.models.catalogue import CHANGES_FILE, CHECKPOINTS
from arfnet_zoo.system.download import read_weights
from arfnet_zoo.system.errors import ZooError, listing


def complete_state(state: dict[str, Tensor], model: Any) -> dict[str, Tensor]:
    """timm's checkpoint filter. timm itself stops being strict when `num_classes` differs."""
    own, config = model.state_dict(), model.pretrained_cfg
    is_trunk = not any(key.startswith("arf.") for key in state)
    state = in_timm_names(state, model)
    if is_trunk:
        state |= {key: value for key, value in own.items() if key.startswith("arf.")}
        changes = CHECKPOINTS / f"{config['architecture']}.{config.get('tag')}" / CHANGES_FILE
        # A `source` marks a saved folder or repository, which must be whole by itself.
        if changes.is_file():
            if config.get("source"):
                raise ZooError("The checkpoint lacks its attention modules; save the model again.")
            state |= read_weights(changes)
    head = f"{config['classifier']}."
    replaced = model.num_classes != config["num_classes"]
    wrong = [
        key
        for key in sorted(own.keys() ^ state.keys())
        if not (replaced and key.startswith(head)) and not key.endswith("num_batches_tracked")
    ]
    if wrong:
        raise ZooError(
            f"The checkpoint does not fit {config['architecture']}: it lacks or adds "
            f"{listing(wrong, 4)}; load it with the architecture it was saved from."
        )
    return state


def in_timm_names(state: dict[str, Tensor], model: Any) -> dict[str, Tensor]:
    """A checkpoint under the model's own key names, which open_clip's files do not use."""
    if isinstance(model, vision_transformer.VisionTransformer):
        return vision_transformer.checkpoint_filter_fn(state, model)
    if isinstance(model, byobnet.ByobNet):
        return byobnet.checkpoint_filter_fn(state, model)
    return dict(state)
