"""Folders in the format of transformers."""

import copy
import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import nn

from arfnet_zoo.data.processors import from_processor, processor_config
from arfnet_zoo.models.metadata import class_names, config_of, output_count, preprocessing_of
from arfnet_zoo.models.names import names_in
from arfnet_zoo.models.transformers import label_names, library
from arfnet_zoo.system.errors import ZooError, first_line, listing
from arfnet_zoo.system.outputs import CONFIG_FILE, PROCESSOR_FILE


def is_its_config(config: dict[str, Any]) -> bool:
    return "model_type" in config and "architecture" not in config


def read(folder: Path) -> nn.Module:
    """Strictly: the library itself would fill any gap with random weights."""
    reader = library().AutoModelForImageClassification
    try:
        model, found = reader.from_pretrained(
            folder,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise ZooError(
            f"transformers cannot open {str(folder)!r} as an image classifier "
            f"({first_line(error)[:200]}); give a complete folder of one."
        ) from error
    if missing := sorted(found["missing_keys"]):
        raise ZooError(
            f"{str(folder)!r} lacks {listing(missing, 4)}; give a trained image classifier."
        )
    config_of(model)["file"] = str(folder.resolve())
    return model


def write(model: Any, folder: Path) -> dict[str, Any]:
    """Write the weights and the processor's settings, and return the config."""
    described = copy.copy(model)
    described.config = copy.deepcopy(model.config)
    names, outputs = class_names(model), output_count(model)
    if (
        names != names_in({"label_names": label_names(model)}, outputs)
        or outputs != model.config.num_labels
    ):
        described.config.id2label = dict(enumerate(names[-outputs:]))
        described.config.label2id = {name: index for index, name in enumerate(names[-outputs:])}
    state = {key: value.contiguous() for key, value in model.state_dict().items()}
    described.save_pretrained(folder, state_dict=state, max_shard_size="1000GB")
    processor, preprocessing = config_of(model)["processor"], preprocessing_of(model)
    if from_processor(processor) == preprocessing:
        processor.save_pretrained(folder)
    else:
        (folder / PROCESSOR_FILE).write_text(json.dumps(processor_config(preprocessing), indent=2))
    config = json.loads((folder / CONFIG_FILE).read_bytes())
    config.pop("_name_or_path", None)
    return config
