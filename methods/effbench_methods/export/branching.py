"""Turns each choice that `skip` makes between two computed tensors into an If, so that only one is computed."""

from collections.abc import Sequence
from copy import deepcopy

import onnx
from onnx import NodeProto, helper


def branch(model: onnx.ModelProto) -> onnx.ModelProto:
    """Every Where(skip[stage], shallow, deep) takes along the nodes and weights that only `deep` needs."""
    nodes = list(model.graph.node)
    flags = {node.output[0] for node in nodes if node.op_type == "Gather" and node.input[0] == "skip"}
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    kept = dict(enumerate(nodes))
    for index, choice in enumerate(nodes):
        if choice.op_type != "Where" or choice.input[0] not in flags:
            continue
        flag, shallow, deep = choice.input
        needed = _needed_without(nodes, index, model.graph.output[0].name)
        body = [kept.pop(at) for at in range(index) if needed.isdisjoint(nodes[at].output)]
        private = dict.fromkeys(name for node in body for name in node.input if name in weights and name not in needed)
        bypass = helper.make_node("Identity", [shallow], [f"{choice.output[0]}/skipped"])
        kept[index] = helper.make_node(
            "If",
            [flag],
            choice.output,
            then_branch=helper.make_graph([bypass], "skipped", [], [_floats(bypass.output[0])]),
            else_branch=helper.make_graph(body, "full", [], [_floats(deep)], [weights.pop(name) for name in private]),
        )
    result = deepcopy(model)
    del result.graph.node[:], result.graph.initializer[:]
    result.graph.node.extend(kept.values())
    result.graph.initializer.extend(weights.values())
    return result


def _needed_without(nodes: Sequence[NodeProto], choice_index: int, output: str) -> set[str]:
    """The tensors that `output` needs if that Where never takes its last input."""
    needed = {output}
    for index in reversed(range(len(nodes))):
        if not needed.isdisjoint(nodes[index].output):
            needed.update(nodes[index].input[:2] if index == choice_index else nodes[index].input)
    return needed


def _floats(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
