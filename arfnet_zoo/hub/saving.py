"""Writing a model as a folder in its own library's format."""

import json
import os
import shutil
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from arfnet_zoo.data.files import PathLike
from arfnet_zoo.hub import architecture, recipes, transformers
from arfnet_zoo.hub.card import model_card
from arfnet_zoo.hub.loading import FORMAT_VERSION, SECTION, origin
from arfnet_zoo.models.attachments import AVERAGES, attachments
from arfnet_zoo.models.classifier import Classifier
from arfnet_zoo.models.exported import refuse_exported
from arfnet_zoo.models.finite import check_finite
from arfnet_zoo.models.heads import copy_of, is_transformers, output_layers, unwrapped
from arfnet_zoo.models.metadata import class_names, output_count, preprocessing_of
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.outputs import (
    ATTACHED_FILES,
    CARD_FILE,
    CONFIG_FILE,
    OPTIONAL_FILES,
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
    for name in OPTIONAL_FILES - written:
        (path / name).unlink(missing_ok=True)  # A folder that is filled in place keeps its files.
    report, record = report_beside(path), getattr(model, "adaptation", None)
    if is_report(report) and not (record and is_report(report, record.fingerprint)):
        if overwrite and os.access(report.parent, os.W_OK):
            report.unlink()
        else:
            log.warning("%s describes another model.", report)
    return path


def write_folder(
    model: nn.Module, folder: Path, hub_id: str | None = None, *, averages: bool = True
) -> None:
    model = unwrapped(model)
    refuse_exported(model, "save or publish")
    check_finite(model)
    folder.mkdir()
    extras = attachments(model)
    if hub_id:  # The hashes would let anyone who holds an image tell that it was labelled.
        extras.pop("learned", None)
    if not averages:
        extras.pop(AVERAGES, None)
    adaptation = getattr(model, "adaptation", None)
    section: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "adaptation": asdict(adaptation) if adaptation else None,
        **{name: name in extras for name in ATTACHED_FILES},
    }
    with own_generators(0):
        if is_transformers(model):
            config = transformers.write(model, folder)
        else:
            config, section["layers"] = _write_with_recipe(model, folder)
    names = class_names(model) if output_layers(model) else []
    if names and output_count(model) == 1:  # The libraries have room only for the second's name.
        section["classes"] = names
    text = json.dumps(config | {SECTION: section}, indent=2)
    (folder / CONFIG_FILE).write_text(text + "\n", encoding="utf-8")
    for name, tensors in extras.items():
        write_tensors(tensors, folder / ATTACHED_FILES[name])
    for file in folder.glob("*.safetensors"):
        # safetensors creates its file for the owner alone, whatever the umask.
        shutil.copymode(folder / CONFIG_FILE, file)
    card = model_card(config | {SECTION: section}, names, hub_id)
    (folder / CARD_FILE).write_text(card, encoding="utf-8")
    if is_transformers(model):
        _check_reloads(model, lambda: transformers.read(folder))


def _write_with_recipe(
    model: nn.Module, folder: Path
) -> tuple[dict[str, Any], recipes.Recipe | None]:
    """Write the weights. Return the config and, unless timm can do without it, the recipe."""
    try:
        config, recipe, rebuilt = architecture.describe(model, folder)
    except recipes.NoRecipeError as error:
        raise _not_rebuilt(str(error).strip(".")) from error
    if output_layers(model):
        config["label_names"] = class_names(model)[-output_count(model) :]
    is_plain = architecture.is_timm(config) and recipe == recipes.PLAIN

    def filled() -> nn.Module:
        rebuilt.load_state_dict(model.state_dict())
        return rebuilt

    _check_reloads(model, filled, run=not is_plain)
    write_tensors(model.state_dict(), folder / WEIGHTS_FILE)
    return config, None if is_plain else recipe


@torch.no_grad()
@own_generators(0)
def _check_reloads(model: nn.Module, reload: Callable[[], nn.Module], *, run: bool = True) -> None:
    """A model edited by hand would otherwise come back as something else, or not at all."""
    try:
        rebuilt = reload().eval()
    except (ZooError, RuntimeError) as error:
        raise _not_rebuilt() from error
    if run and output_layers(model):
        probe = torch.randn(2, *preprocessing_of(model).input_size)
        expected = Classifier(copy_of(model).eval().to("cpu", torch.float32))(probe)
        if not torch.allclose(
            Classifier(rebuilt)(probe), expected, rtol=1e-3, atol=1e-4 * float(expected.abs().max())
        ):
            raise _not_rebuilt()


def _not_rebuilt(path: str = "") -> ZooError:
    where = f" at {path!r}" if path else ""
    return ZooError(
        f"The model differs{where} from what its library builds, so it would not load again; "
        "keep its weights with torch.save(model.state_dict(), ...), or export() it."
    )
