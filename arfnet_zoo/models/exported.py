"""A model that `export` wrote, run by ONNX Runtime. It can only predict."""

import base64
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from arfnet_zoo.models.attachments import AVERAGES, attach
from arfnet_zoo.system.errors import ZooError

FORMAT_VERSION = 1
INPUT, OUTPUT = "images", "logits"
# With averages, the classifier's input has this name. It is no output of the file, since programs
# that ask for every output expect the logits alone.
FEATURES = "features"
# The ONNX metadata entry: JSON with `format_version`, `precision`, `label_names`, `preprocessing`.
METADATA_KEY = "arfnet_zoo"
# Another, if the model has averages: their safetensors file in base64.
AVERAGES_KEY = "arfnet_zoo.averages"

# Its telemetry records hashes of the user's model. This is read once, when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class ExportedModel(nn.Module):
    """Normalised `[B, C, H, W]` images to `[B, K]` logits, on the CPU."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        graph = path.read_bytes()
        self.digest = hashlib.sha256(graph).hexdigest()
        try:
            graph, metadata = _prepared(graph)
            facts = json.loads(metadata[METADATA_KEY])
            if encoded := metadata.get(AVERAGES_KEY):
                attach(self, AVERAGES, safetensors.torch.load(base64.b64decode(encoded)))
            # From bytes, so that the graph cannot pull in other files as external data.
            self._session = open_session(graph)
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise ZooError(
                f"{str(path)!r} is damaged or was not written by `arfnet-zoo export`; "
                "give such a file, or a saved model's folder."
            ) from error
        if facts["format_version"] > FORMAT_VERSION:
            raise ZooError(
                f"{str(path)!r} was exported by a newer arfnet-zoo; upgrade the package."
            )
        self.precision: str = facts["precision"]
        self.pretrained_cfg = facts["preprocessing"] | {
            "label_names": facts["label_names"],
            "file": str(path.resolve()),
        }

    def forward(self, images: Tensor) -> Tensor:
        return self.outputs(images)[0]

    def outputs(self, images: Tensor) -> tuple[Tensor, ...]:
        """The logits and, if the file has averages, the `[B, D]` features."""
        inputs = {INPUT: images.float().contiguous().numpy(force=True)}
        return tuple(map(torch.from_numpy, self._session.run(None, inputs)))


def _prepared(graph: bytes) -> tuple[bytes, dict[str, str]]:
    """The graph, with the features as a second output if it has averages, and its metadata."""
    import onnx

    proto = onnx.load_from_string(graph)
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    if AVERAGES_KEY not in metadata:
        return graph, metadata
    proto.graph.output.append(onnx.helper.make_empty_tensor_value_info(FEATURES))
    return proto.SerializeToString(), metadata


def refuse_exported(model: nn.Module, verb: str) -> None:
    if isinstance(model, ExportedModel):
        raise ZooError(f"An ONNX export can only predict; {verb} the model it was exported from.")


def open_session(graph: bytes) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # The host may have imported it before this package.
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = torch.get_num_threads()
    # Idle threads would otherwise spin on the cores that decode the next images.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Older releases of torch know only of AVX-512's VNNI.
    cpu: Any = getattr(torch.cpu, "get_capabilities", dict)()
    if not (torch.cpu._is_vnni_supported() or cpu.get("avx_vnni")):
        # Without VNNI, x86's fastest int8 kernels overflow; this picks slower, exact ones.
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
