"""From a PyTorch model to an ONNX graph."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import onnx
import torch
from torch import nn

from arfnet_zoo.models.classifier import Classifier
from arfnet_zoo.models.exported import FORMAT_VERSION, INPUT, METADATA_KEY, OUTPUT
from arfnet_zoo.models.metadata import class_names, preprocessing_of
from arfnet_zoo.system.errors import ZooError, first_line


def trace(classifier: Classifier) -> onnx.ModelProto:
    """A graph with a dynamic batch, whose nodes are named `<module>/<operation>`."""
    example = torch.zeros(2, *preprocessing_of(classifier.model).input_size)
    try:
        with quietly():
            program = torch.onnx.export(
                classifier,
                (example,),
                input_names=[INPUT],
                output_names=[OUTPUT],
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


def write(proto: onnx.ModelProto, model: nn.Module, precision: str, path: Path) -> None:
    """Write the graph with the model's class names and preprocessing inside."""
    facts = {
        "format_version": FORMAT_VERSION,
        "precision": precision,
        "label_names": class_names(model),
        "preprocessing": asdict(preprocessing_of(model)),
    }
    onnx.helper.set_model_props(proto, {METADATA_KEY: json.dumps(facts)})
    path.write_bytes(proto.SerializeToString())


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
