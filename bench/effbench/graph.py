"""What an ONNX file is made of, read from the file itself."""

import math
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import NodeProto, TensorProto, helper, numpy_helper

from effbench.errors import InputError

# The position of each multiplying operator's weights among its inputs.
_WEIGHT_INPUT = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "Gemm": 1, "MatMul": 1, "MatMulInteger": 1}
_WEIGHT_INPUT |= {"QLinearConv": 3, "QLinearMatMul": 3, "QGemm": 3, "FusedConv": 1, "FusedGemm": 1, "FusedMatMul": 1}
_BIAS_INPUT = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "FusedConv": 2, "FusedGemm": 2, "QGemm": 6, "QLinearConv": 8}
_UNWRAPPED = {"DequantizeLinear", "QuantizeLinear", "Cast", "Identity", "Transpose", "Reshape"}
_NORMS = {"BatchNormalization", "LayerNormalization", "InstanceNormalization", "GroupNormalization"}
_PRECISIONS = {"FLOAT": "float32", "DOUBLE": "float64", "UINT8": "int8", "UINT4": "int4"}  # Others keep their names.
_MAX_CONSTANT_STEPS = 32
_SHAPE_VALUES = 64  # Larger constants cannot be shapes, so shape inference does not need their contents.


@dataclass(frozen=True, slots=True)
class Census:
    macs: int | None  # For one image, in convolutions and matrix products. None where shapes cannot be inferred.
    params: int  # The weights and biases of those, and of norms that are not folded into them.
    sparsity_pct: float | None  # Zeros among those weights.
    precision: str  # Of most of those weights.


def companions_of(path: Path) -> tuple[str, ...]:
    """The names of the files beside an ONNX file that hold its weights."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if not model.graph.node:
            raise DecodeError
    except DecodeError as error:
        raise InputError(f"{path} is not an ONNX file, or is cut short. Export or copy it again.") from error
    external = [tensor for tensor in _constants(model.graph).values() if tensor.data_location == TensorProto.EXTERNAL]
    names = sorted({onnx.external_data_helper.ExternalDataInfo(tensor).location for tensor in external})
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts or not (path.parent / name).is_file():
            raise InputError(f"{path} keeps its weights in {name}, which must lie beside it.")
    return tuple(names)


def census(model: onnx.ModelProto, input_shape: tuple[int, ...], images: int = 1) -> Census:
    """`input_shape` is that of a batch of `images`."""
    constants = _constants(model.graph)
    producers = {name: node for node in model.graph.node for name in node.output}

    def stored(name: str) -> TensorProto | None:
        while name not in constants and name in producers and producers[name].op_type in _UNWRAPPED:
            name = producers[name].input[0]
        if name not in constants and (nodes := _constant_steps(name, producers, constants)):
            constants[name] = _evaluate(nodes, constants, model)
        return constants.get(name)

    weights: dict[int, TensorProto] = {}
    others: dict[int, TensorProto] = {}
    weighted_products: set[str] = set()
    for node in model.graph.node:
        weight_name = node.input[_WEIGHT_INPUT[node.op_type]] if node.op_type in _WEIGHT_INPUT else ""
        if (weight := stored(weight_name)) is not None:
            weights[id(weight)] = weight
            if node.op_type == "MatMul":
                weighted_products.update(node.output)
        # Of an addition's constants, only a linear layer's bias is a parameter. Others normalise the image or mask.
        is_bias = node.op_type == "Add" and not weighted_products.isdisjoint(node.input)
        names = node.input[_BIAS_INPUT.get(node.op_type, len(node.input)) :][:1]
        for name in node.input[1:3] if node.op_type in _NORMS else node.input if is_bias else names:
            if (tensor := stored(name)) is not None:
                others[id(tensor)] = tensor
    sizes = [math.prod(weight.dims) for weight in weights.values()]
    nonzero = sum(np.count_nonzero(numpy_helper.to_array(weight)) for weight in weights.values())
    by_type: Counter[str] = Counter()
    for weight, size in zip(weights.values(), sizes, strict=True):
        by_type[TensorProto.DataType.Name(weight.data_type)] += size
    commonest = max(by_type, key=by_type.__getitem__, default="FLOAT")
    skeleton = _skeleton(model, input_shape)
    macs = _macs(onnx.shape_inference.infer_shapes(skeleton, data_prop=True)) or _macs(_with_traced_shapes(skeleton))
    return Census(
        macs=macs and macs // images,
        params=sum(sizes) + sum(math.prod(tensor.dims) for tensor in others.values()),
        sparsity_pct=float(100 * (1 - nonzero / sum(sizes))) if sum(sizes) else None,
        precision=_PRECISIONS.get(commonest, commonest.lower()),
    )


def _constants(graph: onnx.GraphProto) -> dict[str, TensorProto]:
    inline = {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    return {tensor.name: tensor for tensor in graph.initializer} | inline


def _constant_steps(name: str, producers: Mapping[str, NodeProto], constants: Container[str]) -> list[NodeProto]:
    """The nodes, in order, that compute `name` from constants alone, as they do for packed or sparse weights."""
    nodes: list[NodeProto] = []
    wanted = [name]
    while wanted:
        if (each := wanted.pop()) and each not in constants:
            if each not in producers or _subgraphs(producers[each]) or len(nodes) > _MAX_CONSTANT_STEPS:
                return []
            nodes.append(producers[each])
            wanted += producers[each].input
    return list({id(node): node for node in reversed(nodes)}.values())


def _subgraphs(node: NodeProto) -> list[onnx.GraphProto]:
    """The branches of an If, or the body of a loop. They read tensors that are not among the node's inputs."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _multiplies_inside(node: NodeProto) -> bool:
    inner = (each for graph in _subgraphs(node) for each in graph.node)
    return any(each.op_type in _WEIGHT_INPUT or _multiplies_inside(each) for each in inner)


def _evaluate(nodes: list[NodeProto], constants: Mapping[str, TensorProto], model: onnx.ModelProto) -> TensorProto:
    from onnx.reference import ReferenceEvaluator

    stored = [constants[name] for name in {name for node in nodes for name in node.input} if name in constants]
    graph = helper.make_graph(nodes, "constant", [], [helper.make_empty_tensor_value_info(nodes[-1].output[0])], stored)
    values: Any = ReferenceEvaluator(helper.make_model(graph, opset_imports=model.opset_import)).run(None, {})
    return numpy_helper.from_array(values[0])


def _macs(model: onnx.ModelProto) -> int | None:
    values = (*model.graph.input, *model.graph.value_info, *model.graph.output)
    sizes = {value.name: [size.dim_value for size in value.type.tensor_type.shape.dim] for value in values}
    sizes |= {tensor.name: list(tensor.dims) for tensor in model.graph.initializer}
    shapes = {name: shape for name, shape in sizes.items() if all(shape)}
    total = 0
    for node in model.graph.node:
        if _multiplies_inside(node):  # The count depends on which way the file goes.
            return None
        if node.op_type not in _WEIGHT_INPUT:
            continue
        source, result = shapes.get(node.input[0]), shapes.get(node.output[0])
        weight = shapes.get(node.input[_WEIGHT_INPUT[node.op_type]])
        if not (source and weight and result):
            return None
        if "Conv" in node.op_type:
            total += math.prod(source if node.op_type == "ConvTranspose" else result) * math.prod(weight[1:])
        else:
            total += math.prod(result) * (math.prod(weight) // result[1] if "Gemm" in node.op_type else source[-1])
    return total


def _skeleton(model: onnx.ModelProto, input_shape: tuple[int, ...]) -> onnx.ModelProto:
    """The graph with its input's shape fixed, and its weights left out."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    small = {name: tensor for name, tensor in stored.items() if math.prod(tensor.dims) <= _SHAPE_VALUES}
    image = next(value for value in model.graph.input if value.name not in stored)
    inputs = [helper.make_tensor_value_info(n, t.data_type, t.dims) for n, t in stored.items() if n not in small]
    inputs.append(helper.make_tensor_value_info(image.name, image.type.tensor_type.elem_type, input_shape))
    outputs = [helper.make_empty_tensor_value_info(value.name) for value in model.graph.output]
    graph = helper.make_graph(model.graph.node, "skeleton", inputs, outputs, list(small.values()))
    return helper.make_model(graph, opset_imports=model.opset_import)


def _with_traced_shapes(skeleton: onnx.ModelProto) -> onnx.ModelProto:
    """Slower inference that follows shapes computed inside the graph, as transformers' are."""
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    try:
        return SymbolicShapeInference.infer_shapes(skeleton, auto_merge=True) or skeleton
    except Exception:  # It raises plain exceptions at operators that it does not know.
        return skeleton
