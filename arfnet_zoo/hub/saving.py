"""Writing a model as a timm folder."""

import copy
import json
import os
import shutil
from collections.abc import Container
from dataclasses import asdict
from pathlib import Path
from typing import Any

from timm.models._hub import save_config_for_hf
from torch import Tensor, nn

from arfnet_zoo.data.files import PathLike
from arfnet_zoo.hub.card import model_card
from arfnet_zoo.hub.loading import FORMAT_VERSION, SECTION, load_folder, origin
from arfnet_zoo.models.attachments import attachments
from arfnet_zoo.models.exported import refuse_exported
from arfnet_zoo.models.finite import check_finite
from arfnet_zoo.models.metadata import (
    class_count,
    class_names,
    config_of,
    output_layers,
    preprocessing_of,
    unwrapped,
)
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError, first_line
from arfnet_zoo.system.outputs import (
    ATTACHED_FILES,
    CARD_FILE,
    CONFIG_FILE,
    WEIGHTS_FILE,
    atomic,
    check_model_output,
    is_report,
    report_beside,
    write_tensors,
)
from arfnet_zoo.system.progress import log
from arfnet_zoo.system.randomness import own_generators


def save(model: nn.Module, folder: PathLike, *, overwrite: bool = False) -> Path:
    """Write `config.json`, `model.safetensors` and a model card, all or nothing.

    `overwrite` also removes a `FOLDER.report.html` that describes another model.
    In a process group, only the first process writes.
    """
    if not distributed.is_leader():
        return Path(folder)
    model = unwrapped(model)
    path = check_model_output(folder, overwrite=overwrite, inputs=origin(model))
    with atomic(path, overwrite=overwrite) as draft:
        write_folder(model, draft)
        written = {file.name for file in draft.iterdir()}
    for name in {*ATTACHED_FILES.values()} - written:
        (path / name).unlink(missing_ok=True)  # A folder that is filled in place keeps its files.
    report, record = report_beside(path), getattr(model, "adaptation", None)
    if is_report(report) and not (record and is_report(report, record.fingerprint)):
        if overwrite and os.access(report.parent, os.W_OK):
            report.unlink()
        else:
            log.warning("%s describes another model.", report)
    return path


def write_folder(model: nn.Module, folder: Path, hub_id: str | None = None) -> None:
    model = unwrapped(model)
    refuse_exported(model, "save or publish")
    if "architecture" not in config_of(model):
        raise ZooError("Only models made by load() or timm.create_model() can be saved.")
    check_finite(model)
    folder.mkdir()
    extras = attachments(model)
    if hub_id:  # The hashes would let anyone who holds an image tell that it was labelled.
        extras.pop("learned", None)
    config = _write_config(model, folder / CONFIG_FILE, extras)
    _write_weights(model.state_dict(), folder / WEIGHTS_FILE)
    for name, tensors in extras.items():
        _write_weights(tensors, folder / ATTACHED_FILES[name])
    (folder / CARD_FILE).write_text(model_card(config, hub_id), encoding="utf-8")
    _check_reloads(model, folder)


def _write_weights(state: dict[str, Tensor], path: Path) -> None:
    write_tensors(state, path)
    # safetensors creates its file for the owner alone, whatever the umask.
    shutil.copymode(path.with_name(CONFIG_FILE), path)


def _write_config(model: Any, path: Path, extras: Container[str]) -> dict[str, Any]:
    described = copy.copy(model)
    described.num_classes = class_count(model) if output_layers(model) else 0
    try:
        save_config_for_hf(described, str(path), data_config=asdict(preprocessing_of(model)))
    except ValueError as error:
        raise ZooError(f"The model cannot be saved: {first_line(error)}") from error
    config = json.loads(path.read_bytes())
    # transformers passes its own `num_classes`, and fails on a second one.
    config.get("model_args", {}).pop("num_classes", None)
    for key in ("label_names", "label_descriptions", "source", "hf_hub_filename"):
        config["pretrained_cfg"].pop(key, None)
    if described.num_classes:
        config["label_names"] = class_names(model)
    adaptation = getattr(model, "adaptation", None)
    config[SECTION] = {
        "format_version": FORMAT_VERSION,
        "adaptation": asdict(adaptation) if adaptation else None,
        **{name: name in extras for name in ATTACHED_FILES},
    }
    path.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    return config


def _check_reloads(model: nn.Module, folder: Path) -> None:
    """A model edited by hand would otherwise come back as something else, or not at all."""
    try:
        with own_generators(0):
            rebuilt = _structure(load_folder(folder))
    except ZooError:
        rebuilt = {}
    own = _structure(model)
    if changed := [name for name in own | rebuilt if own.get(name) != rebuilt.get(name)]:
        where = f" at {changed[0]!r}" if rebuilt else ""
        raise ZooError(
            f"The model differs from timm's {config_of(model)['architecture']}{where}, so it "
            "would not load again; build it with timm.create_model arguments alone."
        )


def _structure(model: nn.Module) -> dict[str, type]:
    """The type of every layer that affects a prediction."""
    return {
        name: type(module)
        for name, module in model.named_modules()
        if not list(module.children())
        and not isinstance(module, nn.Identity)
        and "Drop" not in type(module).__name__
    }
