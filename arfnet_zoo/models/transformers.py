"""What a transformers image classifier says about itself. The library is an optional extra."""

from dataclasses import asdict
from types import ModuleType
from typing import Any

from arfnet_zoo.data.processors import from_processor
from arfnet_zoo.system.errors import ZooError


def library() -> ModuleType:
    try:
        import transformers
    except ImportError as error:
        raise ZooError("This is a transformers model; run `pip install transformers`.") from error
    return transformers


def described(model: Any, processor: Any = None) -> dict[str, Any]:
    """A `pretrained_cfg`, from the model's config and by default the processor saved beside it."""
    config = model.config
    if config.problem_type == "multi_label_classification" and config.num_labels > 1:
        raise ZooError("This is a multi-label model; give one that puts each image in one class.")
    if config.problem_type == "regression" and config.num_labels > 1:
        raise ZooError("This is a regression model; give one that puts each image in one class.")
    processor = _saved_processor(model) if processor is None else processor
    return processor_settings(processor) | {"label_names": label_names(model)}


def processor_settings(processor: Any) -> dict[str, Any]:
    return asdict(from_processor(processor)) | {"processor": processor}


def label_names(model: Any) -> dict[int, str]:
    """The names that the model was given, without the library's stand-ins."""
    names = model.config.id2label.items()
    return {int(index): name for index, name in names if name != f"LABEL_{index}"}


def _saved_processor(model: Any) -> Any:
    missing = ZooError(
        "The model has no image processor saved beside it; save one there, or give it with "
        "configure(model, processor=...)."
    )
    if not model.name_or_path:
        raise missing
    try:
        return library().AutoImageProcessor.from_pretrained(
            model.name_or_path, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        raise missing from error
