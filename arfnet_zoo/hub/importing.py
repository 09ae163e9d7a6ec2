"""`import_model`: from a training checkpoint to a model."""

import difflib
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import timm
from torch import Tensor, nn

from arfnet_zoo.data.files import PathLike
from arfnet_zoo.data.names import Classes
from arfnet_zoo.hub import recipes, torchvision
from arfnet_zoo.hub.architecture import in_current_names
from arfnet_zoo.hub.checkpoints import Weights, find_weights, read_checkpoint
from arfnet_zoo.models.finite import check_finite
from arfnet_zoo.models.heads import Layer, copy_of, output_layers, unwrapped
from arfnet_zoo.models.metadata import config_of, configure, has_fixed_size, preprocessing_of
from arfnet_zoo.system.errors import ZooError, first_line, listing
from arfnet_zoo.system.progress import log
from arfnet_zoo.system.randomness import own_generators

Checkpoint = dict[str, dict[str, Tensor]]
_WEIGHT_NAMES = {
    "weight": "",
    "weight_v": "hook",
    "parametrizations.weight.original1": "parametrization",
}


@own_generators(0)  # Building a model draws weights, which are then replaced.
def import_model(
    checkpoint: PathLike,
    architecture: str | nn.Module,
    *,
    classes: Classes | None = None,
    key: str | None = None,
    arguments: dict[str, Any] | None = None,
    **preprocessing: Any,
) -> nn.Module:
    """Load a `.pth`, `.pt`, `.ckpt`, `.pth.tar` or `.safetensors` file strictly, in eval mode.

    Args:
        architecture: A name from timm or torchvision, which "timm:" or "torchvision:" may
            precede; or a model of any class, whose copy gets the weights.
        classes: The names of the outputs, in order.
        key: Where the weights are, such as "state_dict.student", if that is unclear.
        arguments: Any others with which the library built the model.
        preprocessing: How the training images were prepared, as in `configure`.
    """
    path = Path(checkpoint).expanduser()
    builders = _builders(architecture, arguments or {}, preprocessing.get("input_size"))
    model, weights = _best_fit(builders, read_checkpoint(path), key)
    check_finite(model)
    config = config_of(model, preprocessing.get("processor"))
    config["file"] = str(path.resolve())
    if isinstance(architecture, str):  # The names of the library's own weights do not apply.
        config |= {"tag": None, "label_names": None, "num_classes": None}
    vars(model)["adaptation"] = None
    configure(model, classes=classes, **preprocessing)
    if weights.is_ema and key is None:
        log.warning("Took the averaged weights, at %r; key= or --key takes others.", weights.key)
    if any(preprocessing.get(name) is None for name in ("input_size", "mean", "std", "crop_pct")):
        log.warning(
            "Assuming that images are prepared as %s. State whatever differed in training.",
            preprocessing_of(model),
        )
    return model.eval()


Builder = Callable[[Checkpoint, str | None], tuple[nn.Module, Weights]]


def _builders(architecture: str | nn.Module, arguments: dict[str, Any], size: Any) -> list[Builder]:
    if not isinstance(architecture, str):
        return [partial(_own, unwrapped(architecture))]
    library, _, name = architecture.rpartition(":")
    builders: list[Builder] = []
    if library in ("", "timm") and timm.is_model(name):
        builders.append(partial(_timm, name, arguments, size))
    if library in ("", "torchvision") and name in torchvision.architectures():
        builders.append(partial(_torchvision, name, arguments, size))
    if not builders:
        near = difflib.get_close_matches(name, {*timm.list_models(), *torchvision.architectures()})
        hint = f"did you mean {listing(near)}?" if near else "give a name such as resnet50."
        raise ZooError(f"timm and torchvision have no architecture {architecture!r}; {hint}")
    return builders


def _best_fit(
    builders: list[Builder], checkpoint: Checkpoint, key: str | None
) -> tuple[nn.Module, Weights]:
    """A model that takes the tensors under their own names comes first, so they can go back."""
    tried = []
    for builder in builders:
        try:
            model, weights = builder(checkpoint, key)
        except (TypeError, RuntimeError, AssertionError) as error:
            raise ZooError(
                f"The model cannot be built ({first_line(error)}); check its arguments."
            ) from error
        tried.append((model, weights))
        if not _misfits(model, weights.state):
            break
    else:
        tried = [(m, replace(w, state=in_current_names(w.state, m))) for m, w in tried]
    model, weights = min(
        tried, key=lambda pair: sum(map(len, _misfits(pair[0], pair[1].state).values()))
    )
    if misfits := _misfits(model, weights.state):
        faults = "; ".join(f"{fault} {listing(names, 3)}" for fault, names in misfits.items())
        raise ZooError(
            f"The checkpoint does not fit the architecture: it {faults}. Give the architecture and "
            "input size that it was trained with or, in Python, your own model as the architecture."
        )
    if weights.others:
        raise ZooError(
            f"Beside the model, the checkpoint holds {listing(weights.others, 3)}. If predictions "
            f"do not use that, pass key={weights.key!r} (--key); if they do, give your own model "
            "as the architecture."
        )
    model.load_state_dict(weights.state)
    return model, weights


def _misfits(model: nn.Module, state: dict[str, Tensor]) -> dict[str, list[str]]:
    own = model.state_dict()
    misfits = {
        "lacks": [k for k in own if k not in state and not k.endswith("num_batches_tracked")],
        "adds": [k for k in state if k not in own],
        "has another shape for": [
            f"{k}: {list(state[k].shape)}, not {list(value.shape)}"
            for k, value in own.items()
            if k in state and state[k].shape != value.shape
        ],
    }
    return {fault: names for fault, names in misfits.items() if names}


def _own(model: nn.Module, checkpoint: Checkpoint, key: str | None) -> tuple[nn.Module, Weights]:
    return copy_of(model), find_weights(checkpoint, model.state_dict(), key)


def _timm(
    name: str, arguments: dict[str, Any], size: Any, checkpoint: Checkpoint, key: str | None
) -> tuple[nn.Module, Weights]:
    usual: Any = timm.create_model(name, pretrained=False, checkpoint_path=None, **arguments)
    weights = find_weights(checkpoint, usual.state_dict(), key)
    state = in_current_names(weights.state, usual) | weights.state
    found: dict[str, Any] = {}
    heads = [path for path, m in usual.named_modules() if m in output_layers(usual)]
    if head := _stored_head(state, (heads or [config_of(usual)["classifier"]])[0]):
        found["num_classes"] = len(head[0])
    first = next(((p, m) for p, m in usual.named_modules() if isinstance(m, nn.Conv2d)), None)
    if first and (stem := state.get(f"{first[0]}.weight")) is not None and stem.ndim == 4:
        found["in_chans"] = (
            preprocessing_of(usual).input_size[0] * stem.shape[1] // first[1].in_channels
        )
    misfits = _misfits(usual, state).get("has another shape for", [])
    if size is not None and (has_fixed_size(usual) or any("pos_embed" in k for k in misfits)):
        found["img_size"] = size if isinstance(size, int) else tuple(size)[-2:]
    return _with_stored_heads(timm.create_model(name, **found | arguments), state), weights


def _torchvision(
    name: str, arguments: dict[str, Any], size: Any, checkpoint: Checkpoint, key: str | None
) -> tuple[nn.Module, Weights]:
    if name in ("googlenet", "inception_v3"):
        names = (tensor.lower() for state in checkpoint.values() for tensor in state)
        if "transform_input" not in arguments:
            log.warning("Assuming transform_input=True, as in torchvision's pretrained %s.", name)
        arguments = {
            "aux_logits": any("aux" in n for n in names),
            "transform_input": True,
        } | arguments
    if name.startswith("vit_") and size is not None:
        arguments = {"image_size": size if isinstance(size, int) else size[-1]} | arguments
    model = torchvision.create(name, arguments)
    weights = find_weights(checkpoint, model.state_dict(), key)
    usual = torchvision.usual_preprocessing(name)
    # Its users change the number of classes and of channels by putting in new layers.
    layers = [(path, m) for path, m in model.named_modules() if isinstance(m, Layer)]
    for path, layer in layers:
        stored = weights.state.get(f"{path}.weight", layer.weight)
        if layer is layers[0][1] and stored.shape[1:2] == (1,):
            _resize(model, path, in_channels=1, bias=f"{path}.bias" in weights.state)
            usual = replace(
                usual,
                input_size=(1, *usual.size),
                mean=(sum(usual.mean) / 3,),
                std=(sum(usual.std) / 3,),
            )
        elif len(layer.weight) == 1000 and (head := _stored_head(weights.state, path)):
            _resize(
                model,
                path,
                **{
                    "out_features" if isinstance(layer, nn.Linear) else "out_channels": len(head[0])
                },
            )
    vars(model)["pretrained_cfg"] = asdict(usual)
    return _with_stored_heads(model, weights.state), weights


def _resize(model: nn.Module, path: str, **changes: Any) -> None:
    recipe = recipes.describe(model.get_submodule(path), None, {})
    recipe["arguments"] |= changes
    model.set_submodule(path, recipes.build(recipe))


def _stored_head(state: dict[str, Tensor], path: str) -> tuple[Tensor, str, str] | None:
    """A last layer's weight, its place in a `Sequential`, and its form of weight normalisation."""
    found = [
        (state[key], place, form)
        for place in ("", "0.", "1.")
        for name, form in _WEIGHT_NAMES.items()
        if (key := f"{path}.{place}{name}") in state and state[key].ndim > 1
    ]
    return found[0] if len(found) == 1 else None


def _with_stored_heads(model: nn.Module, state: dict[str, Tensor]) -> nn.Module:
    """Rebuild the heads that their tensors' names give away. They hide an MLP's activation."""
    for path, layer in [(p, m) for p, m in model.named_modules() if m in output_layers(model)]:
        if head := _stored_head(state, path):
            _, place, form = head
            if f"{path}.{place}bias" not in state and place + form:
                layer.register_parameter("bias", None)
            layer = recipes.weight_normalised(layer, form) if form else layer
            if place == "1.":
                log.warning("Assuming that %s.0, which has no weights, is dropout.", path)
            steps = [nn.Dropout(), layer] if place == "1." else [layer]
            model.set_submodule(path, nn.Sequential(*steps) if place else layer)
    return model
