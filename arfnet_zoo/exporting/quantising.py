"""From a float ONNX graph to an int8 one."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from arfnet_zoo.data.images import ImageSet
from arfnet_zoo.exporting.graph import quietly
from arfnet_zoo.models.exported import INPUT

_TRUNK = ("Conv", "Add", "Relu", "Clip", "MaxPool", "AveragePool")
_FUSION = ("Conv", "Add", "Mul", "AveragePool")
_LINEAR = ("Conv", "Gemm", "MatMul")
# How much of a trunk, from its input, each attempt leaves in float.
_FLOAT_SHARES = (0, 0.3)
# Smaller tensors, such as depthwise kernels, are delicate and take little room.
_LEAST_WEIGHTS = 2**14


def candidates(
    proto: onnx.ModelProto, images: ImageSet, scratch: Path
) -> Iterator[onnx.ModelProto]:
    """Graphs that compute in int8, the fastest first. Attention maps and the head stay float.

    A BatchNorm network's activations get fixed ranges from the images, and its early layers
    suffer most from that. A transformer's have outliers that no fixed range suits, so theirs are
    measured as it runs. Weights have 7 bits, since x86 without VNNI overflows on 8.
    """
    proto = deepcopy(proto)
    if any(node.op_type == "LayerNormalization" for node in proto.graph.node):
        proto.graph.ClearField("value_info")  # The quantiser may transpose a weight but not this.
        with quietly():
            quantization.quantize_dynamic(
                proto,
                scratch,
                op_types_to_quantize=["MatMul"],
                nodes_to_exclude=[n.name for n in proto.graph.node if ".fc2/" in n.name],
                per_channel=True,
                reduce_range=True,
            )
        yield with_small_weights(onnx.load(scratch, format="protobuf"))
        return
    _pool_by_convolution(proto.graph)
    nodes = _sturdy_nodes(proto.graph)
    for share in _FLOAT_SHARES if nodes else ():
        with quietly():
            quantization.quantize_static(
                deepcopy(proto),
                scratch,
                _Calibration(images),
                op_types_to_quantize=[*_TRUNK, *_FUSION],
                nodes_to_quantize=nodes[int(share * len(nodes)) :],
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                # The mean of each image's extremes, so that one odd image cannot widen a range.
                extra_options={"CalibMovingAverage": True},
            )
        yield with_small_weights(onnx.load(scratch, format="protobuf"))


def with_small_weights(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that stores the float layers' weights in int8. They are widened once, on loading."""
    proto = deepcopy(proto)
    graph, steps = proto.graph, []
    users = {node.input[1]: node for node in graph.node if node.op_type in _LINEAR}
    for weight in list(graph.initializer):
        values = numpy_helper.to_array(weight)
        if weight.name not in users or values.dtype != np.float32 or values.size < _LEAST_WEIGHTS:
            continue
        user, name = users[weight.name], weight.name
        by_rows = user.op_type == "Conv" or any(a.name == "transB" and a.i for a in user.attribute)
        inputs = tuple(range(1, values.ndim)) if by_rows else 0
        scale = np.abs(values).max(inputs, keepdims=True).clip(1e-12) / 127
        small = np.rint(values / scale).astype(np.int8)
        weight.CopyFrom(numpy_helper.from_array(small, f"{name}.int8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
        steps += [
            helper.make_node("Cast", [weight.name], [f"{name}.wide"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}.wide", f"{name}.scale"], [name]),
        ]
    for step in reversed(steps):
        graph.node.insert(0, step)
    return proto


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
            graph.initializer.append(numpy_helper.from_array(quarters, name))
            inputs = [node.input[0], name]
            node.CopyFrom(
                helper.make_node(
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
