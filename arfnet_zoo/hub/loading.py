"""From a name, folder or Hub id to a model, strictly and without unpickling anything."""

import difflib
import json
from pathlib import Path
from typing import Any

import timm
from timm.models import get_pretrained_cfg, parse_model_name
from torch import nn

from arfnet_zoo.data.files import PathLike
from arfnet_zoo.data.names import Classes, class_list
from arfnet_zoo.hub import architecture, checkpoints, transformers
from arfnet_zoo.models import ARFClip
from arfnet_zoo.models.attachments import attach, bind
from arfnet_zoo.models.catalogue import CHECKPOINTS
from arfnet_zoo.models.exported import ExportedModel
from arfnet_zoo.models.metadata import checked_names, config_of, configure
from arfnet_zoo.models.record import Adaptation
from arfnet_zoo.models.text import build_classifier, is_untrained
from arfnet_zoo.system.download import download, read_weights
from arfnet_zoo.system.errors import ZooError, first_line, listing
from arfnet_zoo.system.outputs import ATTACHED_FILES, CONFIG_FILE, PROCESSOR_FILE, WEIGHTS_FILE
from arfnet_zoo.system.randomness import own_generators

FORMAT_VERSION = 2
SECTION = "arfnet_zoo"


@own_generators(0)  # Building a model draws weights, which are then replaced.
def load(source: PathLike, *, classes: Classes | None = None, **preprocessing: Any) -> nn.Module:
    """Load a zoo or timm name, a saved folder, `"hf-hub:owner/name"` or an export, in eval mode.

    A folder or repository may be in the format of timm or of transformers.
    On an untrained CLIP model `classes` builds the classifier; on any other it names the outputs.
    `input_size`, `mean` and the like replace the model's own, as in `configure`.
    """
    name = str(source)
    if name.startswith(("hf-hub:", "hf_hub:")):
        model = load_folder(_download_folder(parse_model_name(name)[1]))
    elif (path := model_path(source)) is not None:
        model = _load_file(path) if path.is_file() else load_folder(path)
    else:
        model = _load_named(name)
    names = None
    if classes is not None and isinstance(model, ARFClip) and is_untrained(model):
        names = class_list(classes)
        build_classifier(model, names)
    elif classes is not None:
        names = checked_names(model, classes)
    vars(model).setdefault("adaptation", None)
    return configure(model, classes=names, **preprocessing).eval()


def model_path(source: PathLike) -> Path | None:
    """The folder or file that `source` means, or `None` for a name."""
    name = str(source)
    path = Path(name.removeprefix("local-dir:")).expanduser()
    if name.startswith(("hf-hub:", "hf_hub:")):
        return None
    if (path / CONFIG_FILE).exists() or not isinstance(source, str) or path.name != name:
        return path
    return path if path.exists() and not timm.is_model(name) else None


def load_folder(folder: Path) -> nn.Module:
    config = _read_config(folder)
    section = config.get(SECTION, {})
    if section.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise ZooError(f"{str(folder)!r} was saved by a newer arfnet-zoo; upgrade the package.")
    if transformers.is_its_config(config):
        model = transformers.read(folder)
        vars(model.config).pop(SECTION, None)  # Or `save_pretrained` would write it, out of date.
    else:
        model = _build(config, folder)
    if section.get("classes"):
        configure(model, classes=section["classes"])
    if section.get("adaptation"):
        vars(model)["adaptation"] = Adaptation(**section["adaptation"])
    for name, file in _attached_files(section).items():
        attach(model, name, read_weights(folder / file))
    return model.eval()


def _build(config: dict[str, Any], folder: Path) -> nn.Module:
    state = read_weights(folder / WEIGHTS_FILE)
    try:
        model = architecture.create(config, config.get(SECTION, {}).get("layers"), folder)
        model.load_state_dict(architecture.in_current_names(state, model))
    except (RuntimeError, TypeError, KeyError, ValueError, AttributeError) as error:
        detail = " ".join(str(error).split())[:200]
        raise ZooError(
            f"The weights and config in {str(folder)!r} do not make a model ({detail}); "
            "save it again from the architecture it was trained as."
        ) from error
    return model


def _load_file(path: Path) -> nn.Module:
    try:
        return ExportedModel(path)
    except ZooError as error:
        if path.suffix.lower() not in checkpoints.SUFFIXES:
            raise
        raise ZooError(
            f"{str(path)!r} is a checkpoint, which does not name its architecture; make a model "
            "of it with `arfnet-zoo import` or import_model()."
        ) from error


def origin(model: nn.Module) -> list[str]:
    """The folder or file that a model was loaded from, which no output may replace."""
    return [file] if (file := config_of(model).get("file")) else []


def _download_folder(hub_id: str) -> Path:
    config = download(hub_id, CONFIG_FILE)
    # The cache names the folder after the commit, which keeps all the files to one version.
    pinned = f"{hub_id.partition('@')[0]}@{config.parent.name}"
    download(pinned, WEIGHTS_FILE)
    content = _read_config(config.parent)
    if transformers.is_its_config(content):
        download(pinned, PROCESSOR_FILE)
    for file in _attached_files(content.get(SECTION, {})).values():
        download(pinned, file)
    return config.parent


def _attached_files(section: dict[str, Any]) -> dict[str, str]:
    return {name: file for name, file in ATTACHED_FILES.items() if section.get(name)}


def _read_config(folder: Path) -> dict[str, Any]:
    if not folder.is_dir():
        raise ZooError(
            f"{str(folder)!r} does not exist; give a saved model's folder, an export, a name from "
            "`arfnet-zoo list`, or hf-hub:owner/name."
        )
    for name in (CONFIG_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise ZooError(
                f"{str(folder)!r} has no {name}; give a folder written by save(), "
                "or make one from a checkpoint with `arfnet-zoo import`."
            )
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
    except ValueError as error:
        raise ZooError(
            f"{str(folder / CONFIG_FILE)!r} is damaged ({first_line(error)}); restore it."
        ) from error
    if not isinstance(config, dict) or not config.keys() & {"architecture", "model_type"}:
        raise ZooError(
            f"{str(folder)!r} is no timm or transformers model: its config names no architecture."
        )
    return config


def _load_named(name: str) -> nn.Module:
    zoo = timm.list_pretrained("arfnet*")
    known = set(timm.list_pretrained())
    known |= {tagged.partition(".")[0] for tagged in known}
    if name not in known:
        ours = sorted({*zoo, *(tagged.partition(".")[0] for tagged in zoo)})
        near = difflib.get_close_matches(name, ours) or difflib.get_close_matches(name, known)
        hint = f"did you mean {listing(near)}?" if near else "see `arfnet-zoo list`."
        raise ZooError(f"There is no model or folder named {name!r}; {hint}")
    if name.startswith("arfnet"):
        model = timm.create_model(name, pretrained=True)
        if (heads := CHECKPOINTS / name / ATTACHED_FILES["guide_heads"]).is_file():
            bind(model, "guide_heads", read_weights(heads))
        return model
    config = get_pretrained_cfg(name)
    if config is None or not config.hf_hub_id:
        raise ZooError(f"{name} has no weights on the Hub; create it with timm and save() it.")
    # Left to itself, timm falls back on a pickle.
    is_safe = (config.hf_hub_filename or "").endswith(".safetensors")
    filename = str(config.hf_hub_filename) if is_safe else WEIGHTS_FILE
    state = read_weights(download(config.hf_hub_id, filename))
    model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"state_dict": state})
    config_of(model).pop("state_dict")
    return model
