"""Calibrated int8: chooses the tensors to quantize, and finds their ranges on sample images."""

from collections import defaultdict

import numpy as np
import onnx
from numpy.typing import NDArray

from effbench_methods.export.calibration import calibrate
from effbench_methods.export.qdq import Grid, activation_grid, insert_quantizers, weight_axis, weight_grid
from effbench_methods.plain import Int8Scheme

_COMBINING = {"Add", "Concat", "AveragePool", "GlobalAveragePool"}  # Integer kernels that rescale their output.
_COPYING = {"MaxPool", "Pad", "Slice", "Flatten"}  # Their output keeps the input's grid.
_CLAMPS = {"Relu", "Clip"}
_LEAST_PATCH_PX = 4
_OUTLIER_RATIO = 100  # Of the peak to the root mean square. Ordinary values would have only a step or two.
_MOST_VALUES = 5_000_000  # Of input: 33 photos, whose many pixels find the ranges as well as 128 do.
_LEAST_IMAGES = 16


def quantize(model: onnx.ModelProto, pixels: NDArray[np.float32], scheme: Int8Scheme) -> onnx.ModelProto:
    """Min-max ranges for each activation, and symmetric ranges for each output channel of a weight.

    Two kinds of layer stay float, being little of a transformer's work and most of its error in int8: the patch
    embedding, and a linear layer whose input has huge outliers.
    """
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    layers = [node for node in model.graph.node if weight_axis(node) is not None and node.input[1] in constants]
    if layers and _cuts_patches(layers[0]):
        del constants[layers[0].input[1]]
    products = [node for node in layers if node.op_type == "MatMul"]
    filtered = {node.input[0] for node in layers if len(node.input) > 2 and node.op_type == "Conv"}
    enough = pixels[: max(_LEAST_IMAGES, _MOST_VALUES // pixels[0].size)]
    tensors = set(_plan(model.graph, set(constants))[0].values())
    ranges, typical, means = calibrate(model, enough, tensors, {node.input[0] for node in products}, filtered)
    for node in products:
        if node.input[0] in ranges and max(map(abs, ranges[node.input[0]])) > _OUTLIER_RATIO * typical[node.input[0]]:
            constants.pop(node.input[1], None)
    sources, relus = _plan(model.graph, set(constants))
    activations = {tensor: activation_grid(*ranges[source], scheme) for tensor, source in sources.items()}
    weights: dict[str, Grid] = {}
    for node in model.graph.node:
        if (axis := weight_axis(node)) is not None and node.input[1] in constants:
            weights[node.input[1]] = weight_grid(onnx.numpy_helper.to_array(constants[node.input[1]]), axis, scheme)
    return insert_quantizers(model, activations, weights, means, relus, scheme)


def _cuts_patches(node: onnx.NodeProto) -> bool:
    sizes = {attribute.name: list(attribute.ints) for attribute in node.attribute}
    return min(sizes.get("strides", [1])) >= _LEAST_PATCH_PX and sizes["strides"] == sizes.get("kernel_shape")


def _plan(graph: onnx.GraphProto, constants: set[str]) -> tuple[dict[str, str], set[str]]:
    """Each activation to quantize, with the tensor whose range it takes; and the outputs of ReLUs among them."""
    readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    outputs = {output.name for output in graph.output}
    sources: dict[str, str] = {}
    relus: set[str] = set()
    for node in graph.node:
        result = node.output[0]
        weighted = weight_axis(node) is not None and node.input[1] in constants
        if weighted:
            sources.setdefault(node.input[0], node.input[0])
        if result in outputs:
            continue
        # Matrix products keep float outputs, so a transformer's norms, softmax and residual stream stay float.
        if (weighted and node.op_type == "Conv") or (node.op_type in _COMBINING and set(node.input) <= set(sources)):
            following = readers[result]
            if len(following) == 1 and following[0].op_type in _CLAMPS and following[0].output[0] not in outputs:
                result = following[0].output[0]
                if following[0].op_type == "Relu":  # Runtimes remove a Clip themselves, where its bounds allow.
                    relus.add(result)
            sources[result] = result
        elif node.op_type in _COPYING and node.input[0] in sources and _adds_only_zeros(node):
            sources[result] = sources[node.input[0]]
    return sources, relus


def _adds_only_zeros(node: onnx.NodeProto) -> bool:
    return node.op_type != "Pad" or not any(node.input[2:])
