"""Replaces stored tensors by a few operators that rebuild them from less."""

from collections.abc import Callable
from copy import deepcopy
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

_FIELD_BYTES = 4  # What protobuf adds, at most, to a node or tensor of a size where that matters.


class Steps:
    """The constants and nodes that rebuild one tensor."""

    def __init__(self, prefix: str) -> None:
        self.tensors: list[TensorProto] = []
        self.nodes: list[NodeProto] = []
        self._prefix = prefix

    def constant(self, values: NDArray[Any]) -> str:
        self.tensors.append(numpy_helper.from_array(values, f"{self._prefix}c{len(self.tensors)}"))
        return self.tensors[-1].name

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op_type, inputs, [f"{self._prefix}n{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def shaped(self, name: str, size: int, shape: tuple[int, ...]) -> str:
        """The first values of a tensor that has `size` of them, in that shape."""
        if size > prod(shape):
            flat = self.node("Reshape", name, self._integers(-1))
            name = self.node("Slice", flat, self._integers(0), self._integers(prod(shape)))
        return self.node("Reshape", name, self._integers(*shape))

    def _integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))


def rebuild_where_smaller(
    model: ModelProto, prefix: str, describe: Callable[[NDArray[Any], Steps], str | None]
) -> ModelProto:
    """`describe` adds steps whose last one gives the array, and returns its name; or None to leave the array."""
    inputs = {value.name for value in model.graph.input}  # A caller may feed these, so they are not constants.
    tensors: list[TensorProto] = []
    nodes: list[NodeProto] = []
    for index, tensor in enumerate(model.graph.initializer):
        steps = Steps(f"{prefix}:{index}")
        described = tensor.name not in inputs and describe(numpy_helper.to_array(tensor), steps)
        size_bytes = sum(item.ByteSize() + _FIELD_BYTES for items in (steps.tensors, steps.nodes) for item in items)
        if described and size_bytes + len(tensor.name) < tensor.ByteSize():
            steps.nodes[-1].output[0] = tensor.name
            tensors += steps.tensors
            nodes += steps.nodes
        else:
            tensors.append(tensor)
    result = deepcopy(model)
    del result.graph.node[:], result.graph.initializer[:]
    result.graph.node.extend([*nodes, *model.graph.node])
    result.graph.initializer.extend(tensors)
    return result
