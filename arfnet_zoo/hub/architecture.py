"""From a timm or torchvision model to the config that rebuilds it, and back."""

import copy
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import timm
from timm.models._hub import save_config_for_hf
from torch import Tensor, nn

from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.hub import recipes, torchvision
from arfnet_zoo.models.heads import output_layers
from arfnet_zoo.models.metadata import StatedSize, config_of, output_count, preprocessing_of
from arfnet_zoo.system.errors import ZooError, first_line
from arfnet_zoo.system.outputs import CONFIG_FILE

NO_TRUNK = "torch:layers"
_FILTERS = ("checkpoint_filter_fn", "_checkpoint_filter_fn", "_filter_fn")


def is_timm(config: dict[str, Any]) -> bool:
    return "architecture" in config and ":" not in config["architecture"]


def describe(model: nn.Module, folder: Path) -> tuple[dict[str, Any], recipes.Recipe, nn.Module]:
    """The model's config and recipe, and a new model, with random weights, built from them."""
    trunk = next(filter(_is_trunk, model.modules()), None)
    failure = recipes.NoRecipeError("")
    for config in _configs(model, trunk, folder):
        fresh = _create_trunk(config, folder)
        try:
            own = recipes.describe_trunk(trunk, fresh) if trunk and fresh else {}
            recipe = json.loads(json.dumps(recipes.describe(model, trunk, own)))
        except recipes.NoRecipeError as error:
            failure = error
            continue
        # Another of torchvision's widths could be made to fit, by replacing every layer.
        if not is_timm(config) and len(own.get("replaced", ())) > 8:
            continue
        if (
            is_timm(config)
            and fresh
            and recipe != recipes.PLAIN
            and _shapes(fresh) == _shapes(model)
        ):
            # timm would load these weights, and silently compute something else.
            raise recipes.NoRecipeError(next(iter(own["replaced"]), ""))
        return config, recipe, recipes.build(recipe, fresh)
    raise failure


def create(config: dict[str, Any], recipe: recipes.Recipe | None, folder: Path) -> nn.Module:
    """The model of a saved folder, with random weights."""
    trunk = _create_trunk(config, folder)
    model = recipes.build(recipe or recipes.PLAIN, trunk)
    settings = config.get("pretrained_cfg", {})
    if not is_timm(config):
        vars(model)["pretrained_cfg"] = asdict(Preprocessing.from_config(settings)) | {
            "label_names": config.get("label_names"),
            "file": str(folder.resolve()),
        }
    elif trunk and "input_size" in settings:
        config_of(trunk)["input_size"] = StatedSize(config_of(trunk)["input_size"])
    return model


def in_current_names(state: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Weights from an older timm, or from an architecture's authors, as timm itself takes them."""
    own, family = _shapes(model), sys.modules[type(model).__module__]
    convert = next((getattr(family, name) for name in _FILTERS if hasattr(family, name)), None)
    # A filter would also resample tensors of the wrong size, and so change the model.
    resizes = any(own.get(key, value.shape) != value.shape for key, value in state.items())
    if convert is None or resizes or state.keys() == own.keys():
        return state
    try:
        takes_model = convert.__code__.co_argcount > 1
        return convert(dict(state), model) if takes_model else convert(dict(state))
    except KeyError, IndexError, ValueError, RuntimeError, AssertionError, AttributeError:
        return state  # They are not this family's, which loading them will show.


def _is_trunk(module: nn.Module) -> bool:
    is_timms = "architecture" in vars(module).get("pretrained_cfg", {})
    return is_timms or (
        type(module).__module__.startswith("torchvision") and torchvision.is_torchvision(module)
    )


def _shapes(model: nn.Module) -> dict[str, tuple[int, ...]]:
    return {key: value.shape for key, value in model.state_dict().items()}


def _create_trunk(config: dict[str, Any], folder: Path) -> nn.Module | None:
    name = config["architecture"]
    if name.startswith(torchvision.PREFIX):
        return torchvision.create(name.removeprefix(torchvision.PREFIX), config["model_args"])
    return None if name == NO_TRUNK else timm.create_model(f"local-dir:{folder.resolve()}")


def _configs(model: nn.Module, trunk: Any, folder: Path) -> Iterator[dict[str, Any]]:
    """Each config that may describe the trunk."""
    settings = asdict(preprocessing_of(model))
    if trunk is None:
        yield {"architecture": NO_TRUNK, "pretrained_cfg": settings}
    elif "architecture" in config_of(trunk):
        yield _timm_config(trunk, settings, folder / CONFIG_FILE)
    else:
        for name, arguments in torchvision.guesses(trunk):
            name = torchvision.PREFIX + name
            yield {"architecture": name, "model_args": arguments, "pretrained_cfg": settings}


def _timm_config(trunk: Any, settings: dict[str, Any], path: Path) -> dict[str, Any]:
    described = copy.copy(trunk)
    described.num_classes = output_count(trunk) if output_layers(trunk) else 0
    described.pretrained_cfg = {
        k: v for k, v in config_of(trunk).items() if k not in ("processor", "bgr")
    }
    if settings["bgr"]:
        raise ZooError("timm's config cannot state BGR input; export the model instead.")
    try:
        save_config_for_hf(described, str(path), data_config=settings)
    except ValueError as error:
        raise ZooError(f"The model cannot be saved: {first_line(error)}") from error
    config = json.loads(path.read_bytes())
    # transformers passes its own `num_classes`, and fails on a second one.
    config.get("model_args", {}).pop("num_classes", None)
    for key in ("label_names", "label_descriptions", "source", "hf_hub_filename"):
        config["pretrained_cfg"].pop(key, None)
    return config
