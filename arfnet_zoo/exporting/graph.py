"""From a PyTorch model to an ONNX graph."""

import base64
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx
import safetensors.torch
import torch
from torch import Tensor, nn

from arfnet_zoo.labelling.averages import Averages
from arfnet_zoo.models.classifier import Classifier
from arfnet_zoo.models.exported import (
    AVERAGES_KEY,
    FEATURES,
    FORMAT_VERSION,
    INPUT,
    METADATA_KEY,
    OUTPUT,
)
from arfnet_zoo.models.features import with_features
from arfnet_zoo.models.metadata import class_names, preprocessing_of
from arfnet_zoo.system.errors import ZooError, first_line


class _WithFeatures(Classifier):
    """The same modules under the same names, with the features as a second output."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__(classifier.model)
        self._plain = (classifier,)

    def forward(self, images: Tensor) -> Any:
        return with_features(self._plain[0], images)


def trace(classifier: Classifier, features: bool) -> onnx.ModelProto:
    """A graph with a dynamic batch, whose nodes are named `<module>/<operation>`.

    The features are an output until the graph is written, so that quantising keeps their name.
    """
    example = torch.zeros(2, *preprocessing_of(classifier.model).input_size)
    try:
        with quietly():
            program = torch.onnx.export(
                _WithFeatures(classifier) if features else classifier,
                (example,),
                input_names=[INPUT],
                output_names=[OUTPUT, FEATURES] if features else [OUTPUT],
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ZooError(
            f"PyTorch cannot export this model ({first_line(error.__cause__ or error)}); "
            "use its saved folder instead."
        ) from error
    assert program is not None
    proto = program.model_proto
    graph = proto.graph
    modules = {name for name, _ in classifier.named_modules()}
    weights = {weight.name for weight in graph.initializer}
    for node in graph.node:
        notes = {note.key: note.value for note in node.metadata_props}
        places = [part.partition(":")[0] for part in notes.get("namespace", "").split("/")]
        # A node that the optimiser merged has lost its place, but its weights still name it.
        places += [name.rpartition(".")[0] for name in node.input if name in weights]
        place = max(modules.intersection(places), key=len, default="")
        node.name = f"{place.partition('.')[2]}/{node.name}"  # Without the wrapper's `model.`
    # The exporter's notes hold stack traces, and so the paths of the user's machine.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
    return proto


def write(
    proto: onnx.ModelProto, model: nn.Module, averages: Averages | None, precision: str, path: Path
) -> None:
    """Write the graph with the model's class names, preprocessing and averages inside."""
    facts = {
        "format_version": FORMAT_VERSION,
        "precision": precision,
        "label_names": class_names(model),
        "preprocessing": asdict(preprocessing_of(model)),
    }
    metadata = {METADATA_KEY: json.dumps(facts)}
    if averages:
        metadata[AVERAGES_KEY] = base64.b64encode(safetensors.torch.save(vars(averages))).decode()
    onnx.helper.set_model_props(proto, metadata)
    hidden = proto.graph.output[1:]
    del proto.graph.output[1:]
    path.write_bytes(proto.SerializeToString())
    proto.graph.output.extend(hidden)


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back the exporter's and quantiser's advice, which is meant for their own callers."""
    # Without a handler, their first message would set up logging for the caller's whole program.
    before, handler = logging.root.manager.disable, logging.NullHandler()
    logging.root.addHandler(handler)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
        logging.root.removeHandler(handler)
