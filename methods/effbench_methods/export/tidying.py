"""Rewrites of a finished graph that change no value."""

from itertools import count

import onnx


def pad_integers(graph: onnx.GraphProto) -> None:
    """Turn DequantizeLinear, Pad, QuantizeLinear on one grid into a Pad, which ONNX Runtime does not do itself."""
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    producers = {node.output[0]: node for node in graph.node}
    for node in graph.node:
        pad = producers.get(node.input[0]) if node.op_type == "QuantizeLinear" else None
        source = producers.get(pad.input[0]) if pad and pad.op_type == "Pad" else None
        if not (pad and source and source.op_type == "DequantizeLinear"):
            continue
        same_grid = all(constants[a] == constants[b] for a, b in zip(node.input[1:], source.input[1:], strict=True))
        if same_grid and all(not name or constants.get(name) == 0 for name in pad.input[2:]):
            inputs = [source.input[0], pad.input[1], source.input[2]]
            node.CopyFrom(onnx.helper.make_node("Pad", inputs, node.output))
            node.attribute.extend(pad.attribute)
    drop_unused(graph)


def transpose_after_products(graph: onnx.GraphProto) -> None:
    """Where a linear layer's input has its leading axes swapped, as in nn.MultiheadAttention, swap its output instead.

    In float16 on a processor, ONNX Runtime 1.32 fuses the first form wrongly, and crashes as it loads the file.
    """
    matrices = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 2}
    transposes = {node.output[0]: node for node in graph.node if node.op_type == "Transpose" and node.attribute}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "MatMul" and node.input[0] in transposes and node.input[1] in matrices:
            before = transposes[node.input[0]]
            order, result = before.attribute[0].ints, node.output[0]
            if order[-1] == len(order) - 1:
                node.input[0], node.output[0] = before.input[0], f"{result}/untransposed"
                graph.node.insert(index + 1, onnx.helper.make_node("Transpose", node.output, [result], perm=order))
    drop_unused(graph)


def shorten_names(graph: onnx.GraphProto) -> None:
    """The tracer's paths would take a tenth of a small low-bit file."""
    kept = {"", *(value.name for value in (*graph.input, *graph.output))}
    numbers = count()
    names = {name: name for name in kept}

    def short(name: str) -> str:
        return names[name] if name in names else names.setdefault(name, f"t{next(numbers)}")

    for tensor in graph.initializer:
        tensor.name = short(tensor.name)
    for node in graph.node:
        node.input[:], node.output[:] = map(short, node.input[:]), map(short, node.output[:])
        node.ClearField("name")


def drop_unused(graph: onnx.GraphProto) -> None:
    used = {value.name for value in graph.output}
    for index in reversed(range(len(graph.node))):
        if used.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            used.update(graph.node[index].input)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
