"""Stores a mostly zero tensor as a bit for each entry and the values that are not zero.

Standard operators rebuild it, and a runtime folds those into a constant when it loads the file. ONNX's own sparse
tensors spend 8 bytes on each index, which leaves a 90% sparse float file twice as large and saves nothing in int8.
"""

from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

_SHARED = [
    numpy_helper.from_array(2 ** np.arange(7, -1, -1, dtype=np.int32), "s:places"),
    numpy_helper.from_array(np.array(2, np.int32), "s:two"),
    numpy_helper.from_array(np.array(0, np.int32), "s:axis"),
    numpy_helper.from_array(np.array([-1], np.int64), "s:flat"),
]
_FIELD_BYTES = 4  # What protobuf adds, at most, to a node or tensor of a size where that matters.


def compress(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same computation in a smaller file. Tensors that would not get smaller stay as they are."""
    inputs = {value.name for value in model.graph.input}  # A caller may feed these, so they are not constants.
    tensors, nodes = list(_SHARED), []
    for index, tensor in enumerate(model.graph.initializer):
        parts, steps = _packed(numpy_helper.to_array(tensor), tensor.name, f"s:{index}")
        packed_bytes = sum(item.ByteSize() + _FIELD_BYTES for items in (parts, steps) for item in items)
        if packed_bytes < tensor.ByteSize() and tensor.name not in inputs:
            tensors += parts
            nodes += steps
        else:
            tensors.append(tensor)
    result = deepcopy(model)
    del result.graph.node[:], result.graph.initializer[:]
    result.graph.node.extend([*nodes, *model.graph.node])
    result.graph.initializer.extend(tensors)
    return result if result.ByteSize() < model.ByteSize() else model


def _packed(array: NDArray[Any], name: str, prefix: str) -> tuple[list[TensorProto], list[onnx.NodeProto]]:
    """An entry is values[bit * (the number of set bits up to it)], where values[0] is zero."""
    present = array.ravel() != 0
    tensors: list[TensorProto] = []
    nodes: list[onnx.NodeProto] = []

    def constant(values: NDArray[Any]) -> str:
        tensors.append(numpy_helper.from_array(values, f"{prefix}c{len(tensors)}"))
        return tensors[-1].name

    def node(op_type: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op_type, inputs, [f"{prefix}n{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    octets = node("Cast", constant(np.packbits(present)[:, None]), to=TensorProto.INT32)
    bits = node("Reshape", node("Mod", node("Div", octets, "s:places"), "s:two"), "s:flat")
    if present.size % 8:
        bits = node("Slice", bits, constant(np.array([0], np.int64)), constant(np.array([present.size], np.int64)))
    positions = node("Mul", node("CumSum", bits, "s:axis"), bits)
    values = constant(np.concatenate([np.zeros(1, array.dtype), array.ravel()[present]]))
    shaped = node("Reshape", positions, constant(np.array(array.shape, np.int64)))
    nodes.append(helper.make_node("Gather", [values, shaped], [name]))
    return tensors, nodes
