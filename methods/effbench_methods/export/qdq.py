"""Writes given integer grids into a float graph as QuantizeLinear and DequantizeLinear nodes."""

from collections.abc import Mapping, Set
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from torch.nn import functional

from effbench_methods.plain import Int8Scheme

_SMALLEST_SCALE = 1e-8
_LARGEST_BIAS = 2**30  # Leaves the 32-bit accumulator room for the products.


@dataclass(frozen=True, slots=True)
class Grid:
    """value = scale * (integer - zero_point), for a whole tensor or for each position along `axis`."""

    scale: NDArray[np.float32]
    zero_point: NDArray[Any]
    axis: int | None = None


def activation_grid(low: float, high: float, scheme: Int8Scheme) -> Grid:
    low, high = min(low, 0.0), max(high, 0.0)
    if scheme == "s8s8-symmetric":
        return Grid(np.array(max(max(-low, high) / 127, _SMALLEST_SCALE), np.float32), np.array(0, np.int8))
    scale = max((high - low) / 255, _SMALLEST_SCALE)
    zero = round(-low / scale)
    zero_point = np.array(zero - 128, np.int8) if scheme == "s8s8" else np.array(zero, np.uint8)
    return Grid(np.array(scale, np.float32), zero_point)


def weight_grid(weight: NDArray[np.float32], axis: int, scheme: Int8Scheme) -> Grid:
    # Without VNNI, x86 adds pairs of products in 16 bits. 2 * 255 * 63 fits, and 2 * 255 * 127 does not.
    largest_integer = 63 if scheme == "u8s7" else 127
    axis %= weight.ndim
    peaks = np.abs(np.moveaxis(weight, axis, 0)).reshape(weight.shape[axis], -1).max(axis=1)
    scale = np.maximum(peaks / largest_integer, _SMALLEST_SCALE).astype(np.float32)
    return Grid(scale, np.zeros(len(scale), np.int8), axis)


def weight_axis(node: onnx.NodeProto) -> int | None:
    """The axis of output channels in the node's second input, or None if that is no weight."""
    if node.op_type == "Gemm":
        return 0 if any(attribute.name == "transB" and attribute.i for attribute in node.attribute) else 1
    return {"Conv": 0, "MatMul": -1}.get(node.op_type)


def rounded(steps: NDArray[np.float32]) -> NDArray[np.float32]:
    """To the nearest integers, but so that each filter's window keeps its sum.

    Neighbouring pixels are alike, so a window's errors add up where they do not cancel.
    """
    if steps.ndim < 3:
        return np.rint(steps)
    windows = steps.reshape(-1, steps[0, 0].size)
    integers = np.rint(windows)
    excess = np.rint((integers - windows).sum(axis=1, keepdims=True))
    direction = np.sign(excess)
    ranks = np.argsort(np.argsort((windows - integers) * direction, axis=1), axis=1)  # The cheapest to move come first.
    moved: NDArray[np.float32] = integers - direction * (ranks < np.abs(excess))
    return moved.reshape(steps.shape)


def _mean_output(conv: onnx.NodeProto, image: NDArray[np.float32], weight: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of each channel, if the convolution had these weights and no bias."""
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in conv.attribute}
    top, left, bottom, right = given.get("pads", [0] * 4)
    padded = functional.pad(torch.from_numpy(image), (left, right, top, bottom))
    strides, dilations, groups = (given.get(name, 1) for name in ("strides", "dilations", "group"))
    rest = "same" if given.get("auto_pad", b"").startswith(b"SAME") else "valid"
    output = torch.conv2d(padded, torch.from_numpy(weight), None, strides, rest, dilations, groups)
    return output.mean((0, 2, 3)).numpy()


def insert_quantizers(
    model: onnx.ModelProto,
    activations: Mapping[str, Grid],
    weights: Mapping[str, Grid],
    means: Mapping[str, NDArray[np.float32]],
    relus: Set[str],
    scheme: Int8Scheme,
) -> onnx.ModelProto:
    """Quantize the named tensors.

    `means` has the convolutions' mean inputs. `relus` names the outputs of ReLUs whose job a grid from zero can do.
    """
    symmetric = scheme == "s8s8-symmetric"  # For TensorRT, which also wants its biases in float.
    result = deepcopy(model)
    writer = _Writer(result.graph)
    for tensor in result.graph.input:
        if tensor.name in activations:
            writer.quantize(tensor.name, tensor.name, activations[tensor.name])
    for node in deepcopy(model.graph.node):
        if node.output[0] in relus and not symmetric:
            writer.quantize(node.input[0], node.output[0], activations[node.output[0]])
            continue
        if weight_axis(node) is not None and node.input[1] in weights:
            source, grid = node.input[0], weights[node.input[1]]
            writer.quantize_parameters(node, activations[source], grid, means.get(source), float_bias=symmetric)
        writer.add(node)
        for name in node.output:
            if name in activations:
                writer.quantize(name, name, activations[name])
    writer.finish()
    return result


class _Writer:
    """Rebuilds a graph's nodes in order."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._constants = {tensor.name: deepcopy(tensor) for tensor in graph.initializer}
        self._nodes: list[onnx.NodeProto] = []
        self._dequantized: dict[str, str] = {}
        self._name_count = 0

    def add(self, node: onnx.NodeProto) -> None:
        node.input[:] = [self._dequantized.get(name, name) for name in node.input]
        self._nodes.append(node)

    def quantize(self, source: str, name: str, grid: Grid) -> None:
        """Later readers of `name` get `source` rounded to the grid."""
        parameters = [self._constant(grid.scale), self._constant(grid.zero_point)]
        integers = self._node("QuantizeLinear", [source, *parameters])
        self._dequantized[name] = self._node("DequantizeLinear", [integers, *parameters])

    def quantize_parameters(
        self, node: onnx.NodeProto, input_grid: Grid, grid: Grid, mean: NDArray[np.float32] | None, float_bias: bool
    ) -> None:
        weight, scale, bias = numpy_helper.to_array(self._constants[node.input[1]]), grid.scale, None
        if len(node.input) > 2 and node.input[2] in self._constants:
            bias = numpy_helper.to_array(self._constants[node.input[2]]).astype(np.float64)
        if bias is not None and not float_bias:
            # A channel whose weights have decayed to nothing has so fine a grid that its bias would overflow.
            scale = np.maximum(scale, np.abs(bias) / (input_grid.scale * _LARGEST_BIAS)).astype(np.float32)
        step = scale.reshape([-1 if axis == grid.axis else 1 for axis in range(weight.ndim)])
        integers = rounded(weight / step)
        if bias is not None:
            if mean is not None and weight.ndim == 4:  # The bias takes back what the rounding adds on average.
                bias -= _mean_output(node, mean, integers * step - weight)
            bias_scale = scale * input_grid.scale
            node.input[2] = (
                self._constant(bias.astype(np.float32))
                if float_bias
                else self._stored(np.rint(bias / bias_scale).astype(np.int32), [bias_scale], axis=0)
            )
        node.input[1] = self._stored(integers.astype(np.int8), [scale, grid.zero_point], grid.axis)

    def finish(self) -> None:
        used = {name for node in self._nodes for name in node.input}
        del self._graph.node[:], self._graph.initializer[:]
        self._graph.node.extend(self._nodes)
        self._graph.initializer.extend(tensor for name, tensor in self._constants.items() if name in used)

    def _stored(self, integers: NDArray[Any], parameters: list[NDArray[Any]], axis: int | None) -> str:
        return self._node("DequantizeLinear", [self._constant(array) for array in (integers, *parameters)], axis=axis)

    def _constant(self, array: NDArray[Any]) -> str:
        name = self._new_name()
        self._constants[name] = numpy_helper.from_array(array, name)
        return name

    def _node(self, op_type: str, inputs: list[str], axis: int | None = None) -> str:
        name = self._new_name()
        self._nodes.append(helper.make_node(op_type, inputs, [name], axis=axis))
        return name

    def _new_name(self) -> str:
        self._name_count += 1
        return f"q:{self._name_count}"
