"""Traces a network and puts quantizers into its graph, so that functional and reused ReLUs each get their own."""

import math
import operator
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from effbench_methods.backbones.examples import example_image
from effbench_methods.errors import MethodError
from effbench_methods.quantization.activations import ActivationQuantizer, SameGrid
from effbench_methods.quantization.layers import QuantizedLayer
from effbench_methods.quantization.tracing import trace

_UNBOUNDED = (-math.inf, math.inf)
_RELUS: dict[Any, tuple[float, float]] = {
    **dict.fromkeys([nn.ReLU, functional.relu, torch.relu, torch.relu_, "relu"], (0, math.inf)),
    **dict.fromkeys([nn.ReLU6, functional.relu6], (0, 6)),
}
_ADDS = {operator.add, torch.add, "add"}
_MEANS = {nn.AdaptiveAvgPool2d, nn.AvgPool2d, functional.adaptive_avg_pool2d, functional.avg_pool2d}
_MOVES = {nn.MaxPool2d, nn.Flatten, functional.max_pool2d, functional.pad, torch._C._nn.pad, torch.flatten, "flatten"}
_IDLE = {nn.Identity, nn.Dropout, nn.Dropout2d}


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    weight_bits: int
    first_layer_bits: int
    activation_bits: int
    widest_weight_bits: int
    # Learned ranges, 8 bits for the image, residual branches and the classifier, and features after each add.
    # Otherwise as published: min-max ranges, only ReLUs' outputs quantized, and features before each add.
    tuned: bool


def convert(network: nn.Module, masks: Mapping[str, Tensor], plan: Plan) -> fx.GraphModule:
    """A copy that gives logits and a list of features. It computes in float until its quantizers are calibrated."""
    traced = trace(network)
    _Converter(traced, masks, plan).run()
    traced.delete_all_unused_submodules()
    traced.recompile()
    image = example_image(network)
    with torch.no_grad():
        wanted, (logits, _) = deepcopy(network).eval()(image.clone()), traced.eval()(image)
    if not torch.allclose(logits, wanted, 0, 1e-3 * wanted.abs().max().item()):
        raise MethodError("The traced network differs from the original. Use every in-place operator's result.")
    return traced


def float_weights_pct(network: nn.Module, student: fx.GraphModule) -> float:
    """Of the network's filters and matrices, those inside a module that the tracer keeps whole."""
    sizes = (p.numel() for name, p in network.named_parameters() if p.ndim > 1 and name.endswith("weight"))
    quantized = sum(m.layer.weight.numel() for m in student.modules() if isinstance(m, QuantizedLayer))
    return max(0, 100 * (1 - quantized / max(1, sum(sizes))))


def freeze(student: fx.GraphModule) -> nn.Module:
    """A copy that holds integers and gives only logits."""
    copy = deepcopy(student)
    for name, module in list(copy.named_children()):
        if isinstance(module, QuantizedLayer | ActivationQuantizer | SameGrid):
            copy.add_submodule(name, module.frozen())
    output = copy.graph.output_node()
    output.args = (cast(Any, output.args[0])[0],)
    copy.recompile()
    return copy.eval()


class _Converter:
    def __init__(self, traced: fx.GraphModule, masks: Mapping[str, Tensor], plan: Plan) -> None:
        self._traced, self._graph, self._masks, self._plan = traced, traced.graph, masks, plan
        self._grids: dict[fx.Node, ActivationQuantizer] = {}  # The nodes whose values lie on a grid.
        self._depths: dict[fx.Node, int] = {}  # Weighted layers on the longest path from the image.
        self._features: list[fx.Node] = []

    def run(self) -> None:
        for node in list(self._graph.nodes):
            if self._kind(node) in _IDLE:
                self._remove(node)
        weighted = [node for node in self._graph.nodes if self._kind(node) in (nn.Conv2d, nn.Linear)]
        if not weighted:
            raise MethodError("The network has no convolution or linear layer to quantize.")
        for node in list(self._graph.nodes):
            if node._erased:
                continue
            kind, inputs = self._kind(node), node.all_input_nodes
            self._depths[node] = max((self._depths.get(each, 0) for each in inputs), default=0) + (node in weighted)
            if node in weighted:
                self._layer(node, first=node is weighted[0], last=node is weighted[-1])
            elif kind in _RELUS:
                self._quantize(node, self._plan.activation_bits, _RELUS[kind])
                self._remove(node)
            elif kind in _ADDS and len(inputs) == 2 and all(self._depths.get(each) for each in inputs):
                self._add(node)
            elif kind in _MEANS and inputs[0] in self._grids:
                self._keep_integer(node)
            elif kind in _MOVES and inputs[0] in self._grids:
                self._grids[self._append(node, SameGrid(self._grids[inputs[0]]))] = self._grids[inputs[0]]
        output = self._graph.output_node()
        # A network without residual blocks is aligned at its convolutions.
        output.args = ((output.args[0], self._features or weighted[1:-1]),)

    def _layer(self, node: fx.Node, first: bool, last: bool) -> None:
        plan, layer, source = self._plan, self._module(node), node.all_input_nodes[0]
        if getattr(layer, "padding_mode", "zeros") != "zeros":
            raise MethodError(f"{node.target} pads with {layer.padding_mode}, and integer kernels pad with zeros.")
        # A transformer has no ReLU, so its activations are quantized where they enter a layer.
        if source not in self._grids and (plan.tuned or (isinstance(layer, nn.Linear) and not last)):
            source = self._quantize(source, 8 if first or last else plan.activation_bits, only_for=node)
        norm = None
        follower = next(iter(node.users), node)
        is_norm = self._kind(follower) is nn.BatchNorm2d and self._module(follower).track_running_stats
        if len(node.users) == 1 and isinstance(layer, nn.Conv2d) and is_norm:
            norm = self._module(follower)
            self._remove(follower)
        bits = 8 if last and plan.tuned else plan.first_layer_bits if first else plan.weight_bits
        bits = min(bits, plan.widest_weight_bits)
        mask = self._masks.get(node.meta.get("weight_name") or f"{node.target}.weight")
        quantized = QuantizedLayer(layer, norm, self._grids.get(source), bits=bits, learned=plan.tuned, mask=mask)
        node.target = self._register(quantized)
        if isinstance(layer, nn.Conv2d) and not last:
            self._keep_integer(node)

    def _add(self, node: fx.Node) -> None:
        operands = node.all_input_nodes
        self._features.append(node if self._plan.tuned else max(operands, key=self._depths.__getitem__))
        if all(operand in self._grids for operand in operands):
            self._keep_integer(node)

    def _keep_integer(self, node: fx.Node) -> None:
        """An integer kernel needs a grid for its output. A ReLU that follows brings its own."""
        if self._plan.tuned and not (len(node.users) == 1 and self._kind(next(iter(node.users))) in _RELUS):
            self._quantize(node, 8)

    def _quantize(
        self, node: fx.Node, bits: int, bounds: tuple[float, float] = _UNBOUNDED, only_for: fx.Node | None = None
    ) -> fx.Node:
        quantizer = ActivationQuantizer(bits, bounds, self._plan.tuned)
        added = self._append(node, quantizer, only_for)
        self._grids[added] = quantizer
        return added

    def _append(self, node: fx.Node, module: nn.Module, only_for: fx.Node | None = None) -> fx.Node:
        readers = [only_for] if only_for else list(node.users)
        with self._graph.inserting_after(node):
            added = self._graph.call_module(self._register(module), (node,))
        for reader in readers:
            reader.replace_input_with(node, added)
        self._depths[added] = self._depths.get(node, 0)
        return added

    def _register(self, module: nn.Module) -> str:
        name = f"quantized{len(self._traced._modules)}"
        self._traced.add_submodule(name, module)
        return name

    def _remove(self, node: fx.Node) -> None:
        node.replace_all_uses_with(node.all_input_nodes[0])
        self._graph.erase_node(node)

    def _module(self, node: fx.Node) -> Any:
        return self._traced.get_submodule(str(node.target))

    def _kind(self, node: fx.Node) -> Any:
        """A module's class, a function, or a method's name."""
        if node.op == "call_module":
            return type(self._module(node))
        return node.target if node.op in ("call_function", "call_method") else None
