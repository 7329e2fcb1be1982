"""Files that are only timed: single pieces of a network, and whole networks joined from the same traces."""

import math
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from effbench_methods.export import float_graph, program
from effbench_methods.export.classifier import Classifier
from effbench_methods.interface import Piece
from effbench_methods.plain import FileFormat, ImageSpec
from effbench_methods.training.loop import seeded

_CHECKED_IMAGES = 3
_TRACED_SIDE = 1
_STORED_VALUES = 256  # Larger weights are made when the file is loaded.


class _Bare(Classifier):
    def forward(self, image: Tensor, *flags: Tensor) -> Tensor:
        output: Tensor = self.network(image)
        return output


class Joiner:
    """Traces each family of pieces once, whatever the number of sizes and networks that it appears in."""

    def __init__(self, images: tuple[int, int, int, int], file_format: FileFormat) -> None:
        self._format, (channels, height, width, _) = file_format, images
        mean, std = (0.5,) * channels, (0.25,) * channels
        self._spec = ImageSpec(channels=channels, height=height, width=width, classes=(), mean=mean, std=std)
        self._traces: dict[str, onnx.ModelProto] = {}
        self._weights: dict[str, int] = {}

    def weights(self, piece: Piece) -> int:
        if piece.family not in self._weights:
            self._module(piece)
        return self._weights[piece.family]

    def file(self, pieces: Sequence[Piece]) -> bytes:
        """The pieces one after another. Features go in as one tall grey image, which is all that a worker can feed."""
        shape = pieces[0].input_shape
        fed = shape if pieces[0].takes_images else (1, math.prod(shape[:-1]), shape[-1])
        if self._format.container == "onnx":
            return _joined([self._trace(piece) for piece in pieces], fed, shape)
        unfold = [] if fed == shape else [nn.Flatten(), nn.Unflatten(1, shape)]
        network = self._wrapped(pieces[0], nn.Sequential(*unfold, *map(self._module, pieces)))
        return program.save(network, torch.ones(_CHECKED_IMAGES, *fed), self._format, {})

    def _module(self, piece: Piece) -> nn.Module:
        with seeded(0):
            module = piece.module()
        self._weights[piece.family] = sum(parameter.numel() for parameter in module.parameters())
        return module

    def _wrapped(self, first: Piece, network: nn.Module) -> Classifier:
        return (Classifier if first.takes_images else _Bare)(network, self._spec).eval()

    def _trace(self, piece: Piece) -> onnx.ModelProto:
        if piece.family not in self._traces:
            shape = (piece.input_shape[0], _TRACED_SIDE, _TRACED_SIDE) if piece.any_size else piece.input_shape
            example = torch.ones(_CHECKED_IMAGES, *shape)
            self._traces[piece.family] = float_graph.trace(
                self._wrapped(piece, self._module(piece)), example, "float32"
            )
            _make_weights_on_loading(self._traces[piece.family].graph)
        return self._traces[piece.family]


def _make_weights_on_loading(graph: onnx.GraphProto) -> None:
    """As a column times a row, which the runtime folds. A table's gigabytes become megabytes to send to a board."""
    rng, stored, products = np.random.default_rng(0), [], []
    for tensor in graph.initializer:
        dims, name = list(tensor.dims), tensor.name
        if tensor.data_type == TensorProto.FLOAT and len(dims) > 1 and math.prod(dims) > _STORED_VALUES:
            column = rng.normal(size=[dims[0]] + [1] * (len(dims) - 1))
            row = rng.normal(size=[1, *dims[1:]]) / math.sqrt(math.prod(dims[1:]))
            factors = {f"{name}.column": column, f"{name}.row": row}
            stored += [numpy_helper.from_array(values.astype(np.float32), part) for part, values in factors.items()]
            products.append(helper.make_node("Mul", list(factors), [name]))
        elif tensor.data_type == TensorProto.FLOAT and not numpy_helper.to_array(tensor).any():
            # Without biases, features could fade to subnormal numbers, which are slow.
            stored.append(numpy_helper.from_array(rng.normal(0, 0.1, dims).astype(np.float32), name))
        else:
            stored.append(tensor)
    graph.CopyFrom(helper.make_graph([*products, *graph.node], graph.name, graph.input, graph.output, stored))


def _joined(traces: Sequence[onnx.ModelProto], fed: Sequence[int], shape: Sequence[int]) -> bytes:
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["N", *fed])
    graph, latest = helper.make_graph([], "pieces", [image], []), "image"
    if fed != shape:
        graph.initializer.append(numpy_helper.from_array(np.array([0, *shape], np.int64), "shape"))
        graph.node.append(helper.make_node("Reshape", [latest, "shape"], [latest := "features"]))
    for number, trace in enumerate(traces):
        part = onnx.compose.add_prefix_graph(trace.graph, f"{number}/")
        for node in part.node:
            node.input[:] = [latest if name == part.input[0].name else name for name in node.input]
        graph.node.extend(part.node)
        graph.initializer.extend(part.initializer)
        latest = part.output[0].name
    graph.output.append(helper.make_tensor_value_info(latest, TensorProto.FLOAT, None))
    opset = max(entry.version for trace in traces for entry in trace.opset_import)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    content: bytes = model.SerializeToString()
    return content
