"""From a float ONNX graph to an int8 one."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from arfnet_zoo.data.images import ImageSet
from arfnet_zoo.exporting.graph import quietly
from arfnet_zoo.models.exported import INPUT

_TRUNK = ("Conv", "Add", "Relu", "Clip", "MaxPool", "AveragePool")
_FUSION = ("Conv", "Add", "Mul", "AveragePool")


def quantise(proto: onnx.ModelProto, images: ImageSet, scratch: Path) -> onnx.ModelProto:
    """Quantise the trunk. Attention maps and the classifier are too delicate, and stay float.

    A BatchNorm network's activations get fixed ranges from the images. A transformer's have
    outliers that no fixed range suits, so theirs are measured as it runs.
    """
    with quietly():
        if any(node.op_type == "LayerNormalization" for node in proto.graph.node):
            quantization.quantize_dynamic(
                proto,
                scratch,
                op_types_to_quantize=["MatMul"],
                nodes_to_exclude=[n.name for n in proto.graph.node if ".fc2/" in n.name],
                per_channel=True,
            )
        else:
            _pool_by_convolution(proto.graph)
            quantization.quantize_static(
                proto,
                scratch,
                _Calibration(images),
                op_types_to_quantize=[*_TRUNK, *_FUSION],
                nodes_to_quantize=_sturdy_nodes(proto.graph),
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                # The mean of each image's extremes, so that one odd image cannot widen a range.
                extra_options={"CalibMovingAverage": True},
            )
    return onnx.load(scratch, format="protobuf")


def _pool_by_convolution(graph: onnx.GraphProto) -> None:
    """Turn 2x2 average pooling into a depthwise convolution, which is far faster in int8."""
    shapes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in graph.value_info}
    for node in graph.node:
        if node.op_type != "AveragePool" or node.input[0] not in shapes:
            continue
        given = {attribute.name: list(attribute.ints) for attribute in node.attribute}
        _, channels, *size = shapes[node.input[0]]
        tiles = given["kernel_shape"] == given.get("strides") == [2, 2]
        if tiles and not any(given.get("pads", ())) and not any(side % 2 for side in size):
            name, quarters = f"{node.name}.weight", np.full((channels, 1, 2, 2), 0.25, np.float32)
            graph.initializer.append(onnx.numpy_helper.from_array(quarters, name))
            inputs = [node.input[0], name]
            node.CopyFrom(
                onnx.helper.make_node(
                    "Conv", inputs, node.output, node.name, group=channels, strides=[2, 2]
                )
            )


def _sturdy_nodes(graph: onnx.GraphProto) -> list[str]:
    """The nodes that work on whole feature maps, which is where the time goes."""
    maps = {value.name for value in graph.value_info if len(value.type.tensor_type.shape.dim) == 4}
    attention = {name for node in graph.node if ".spatial" in node.name for name in node.output}

    def is_sturdy(node: onnx.NodeProto) -> bool:
        parts = node.name.partition("/")[0].split(".")
        if parts[0] != "arf":
            return node.op_type in _TRUNK and not {"head", "classifier", "se"} & set(parts)
        if len(parts) > 2:
            return parts[-1] in ("squeeze", "link")
        return node.op_type in _FUSION and attention.isdisjoint(node.input)

    return [node.name for node in graph.node if node.output[0] in maps and is_sturdy(node)]


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, images: ImageSet) -> None:
        self._batches: Iterator[np.ndarray] = (
            batch.contiguous().numpy() for batch in images.prepared(1)
        )

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({INPUT: batch} for batch in self._batches), None)
