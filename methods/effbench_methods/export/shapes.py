"""Replaces the arithmetic that a traced transformer does on its own shapes by the results.

Only the batch size varies, but the tracer computes every window, mask and reshape again at each call. That is most of
a Swin's operators, and it hides the shapes from runtimes and from whoever counts multiply-adds.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from effbench_methods.export.sessions import open_session
from effbench_methods.export.tidying import drop_unused


def fold_shapes(model: onnx.ModelProto, feeds: Mapping[str, NDArray[Any]]) -> None:
    """What is computed from shapes alone, and is the same for one image as for all of `feeds`, becomes a constant."""
    graph = model.graph
    derived = _derived_from_shapes(graph)
    reshapes = [node for node in graph.node if node.op_type == "Reshape" and node.input[1] in derived]
    probed = deepcopy(model)
    probed.graph.node.extend(helper.make_node("Shape", node.output, [f"{node.output[0]}/shape"]) for node in reshapes)
    names = [*derived, *(f"{node.output[0]}/shape" for node in reshapes)]
    del probed.graph.output[:]
    probed.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = open_session(probed.SerializeToString(), optimised=False)
    one, several = (
        dict(zip(names, session.run(names, {**feeds, "image": images}), strict=True))
        for images in (feeds["image"][:1], feeds["image"])
    )
    constants = {name: one[name] for name in derived if np.array_equal(one[name], several[name])}
    for node in reshapes:
        name = f"{node.output[0]}/shape"
        varies = one[name] != several[name]
        if varies.sum() == 1:
            node.input[1], constants[name] = name, np.where(varies, -1, one[name])
    for index in reversed(range(len(graph.node))):
        if all(name in constants for name in graph.node[index].output):
            del graph.node[index]
    produced = {name for node in graph.node for name in node.output}
    graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in constants.items() if name not in produced)
    drop_unused(graph)


def _derived_from_shapes(graph: onnx.GraphProto) -> dict[str, None]:
    """The tensors, in order, that depend on a shape and on no input's values."""
    from_values = {value.name for value in graph.input}
    derived: dict[str, None] = {}
    for node in graph.node:
        has_subgraph = any(attribute.HasField("g") for attribute in node.attribute)  # It may read anything.
        if node.op_type != "Shape" and (has_subgraph or not from_values.isdisjoint(node.input)):
            from_values.update(node.output)
        elif node.op_type == "Shape" or not derived.keys().isdisjoint(node.input):
            derived |= dict.fromkeys(node.output)
    return derived
