"""Traces anyone's network into a graph whose convolutions, linear layers and batch norms are torch's own modules."""

from copy import deepcopy
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from effbench_methods.errors import MethodError

_CONVOLUTION = {"input": None, "weight": None, "bias": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1}
_NORM = dict.fromkeys(("input", "running_mean", "running_var", "weight", "bias", "training", "momentum"))
_SIGNATURES: dict[Any, dict[str, Any]] = {
    functional.conv2d: _CONVOLUTION,
    functional.linear: dict.fromkeys(("input", "weight", "bias")),
    functional.batch_norm: _NORM | {"eps": 1e-5},
}


class _Tracer(fx.Tracer):
    """A part whose code branches on a shape cannot be traced. It is kept whole, and in float."""

    proxy_buffer_attributes = True  # Or what is computed from one would be stored as a further buffer.

    def __init__(self, whole: set[type]) -> None:
        super().__init__()
        self._whole = whole
        self.failed: nn.Module | None = None  # The innermost module that raised an error.

    def call_module(self, m: nn.Module, forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return super().call_module(m, forward, args, kwargs)
        except Exception:
            self.failed = m if self.failed is None else self.failed
            raise

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return type(module) in self._whole or super().is_leaf_module(module, name)


def trace(network: nn.Module) -> fx.GraphModule:
    whole: set[type] = set()
    while True:
        copy, tracer = deepcopy(network).eval(), _Tracer(whole)
        try:
            traced = fx.GraphModule(copy, tracer.trace(copy))
            break
        except Exception as error:  # Tracing runs the network's own code, which may raise anything.
            if tracer.failed is None or type(tracer.failed) in whole:
                raise MethodError(
                    f"Quantization needs a network that torch.fx can trace: {error}. Its own forward must not branch "
                    "or loop on a tensor or a shape. The dense suite gives plain int8 without tracing."
                ) from error
            whole.add(type(tracer.failed))
    for node in list(traced.graph.nodes):
        if node.target is torch._assert:  # It would count as a reader of its tensor.
            traced.graph.erase_node(node)
        else:
            _make_pure(traced, node)
        if node.op == "call_function" and node.target in _SIGNATURES:
            _make_module(traced, node)
    traced.graph.eliminate_dead_code()
    return traced


def _make_pure(traced: fx.GraphModule, node: fx.Node) -> None:
    """Working in place, it would overwrite what a quantizer has kept for its gradient."""
    if node.op == "call_module" and getattr(module := traced.get_submodule(str(node.target)), "inplace", False):
        vars(module)["inplace"] = False
    elif node.kwargs.get("inplace"):
        node.update_kwarg("inplace", False)
    elif node.op == "call_method" and str(node.target).endswith("_") and hasattr(Tensor, str(node.target)[:-1]):
        node.target = str(node.target)[:-1]


def _make_module(traced: fx.GraphModule, node: fx.Node) -> None:
    """Subclasses, such as timm's norm with an activation, are traced into functions of stored tensors."""
    defaults = _SIGNATURES[node.target]
    given = defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)
    source: Any = given.pop("input")
    stored = {name: value for name, value in given.items() if isinstance(value, fx.Node)}
    if any(each.op != "get_attr" for each in node.all_input_nodes if each is not source):
        return  # Its weights are computed, so they stay float.
    given |= {name: attrgetter(str(value.target))(traced) for name, value in stored.items()}
    layer = _layer(node, given, traced.get_submodule(source.target) if source.op == "call_module" else None)
    if layer is None:
        return
    layer.load_state_dict({name: given[name] for name in stored}, strict=False)
    node.meta["weight_name"] = stored["weight"].target if "weight" in stored else None
    name = f"traced{len(traced._modules)}"
    traced.add_submodule(name, layer.eval())
    node.op, node.target, node.args, node.kwargs = "call_module", name, (source,), {}


def _layer(node: fx.Node, given: dict[str, Any], before: nn.Module | None) -> nn.Module | None:
    weight: Tensor = given["weight"]
    has_bias = given["bias"] is not None
    if node.target is functional.linear:
        return nn.Linear(weight.shape[1], len(weight), has_bias)
    if node.target is functional.conv2d:
        geometry = {name: given[name] for name in ("stride", "padding", "dilation", "groups")}
        kernel = weight.shape[2], weight.shape[3]
        return nn.Conv2d(weight.shape[1] * given["groups"], len(weight), kernel, bias=has_bias, **geometry)
    if given["running_mean"] is None or not isinstance(before, nn.Conv2d):  # It may not be on images.
        return None
    return nn.BatchNorm2d(len(given["running_mean"]), given["eps"], affine=has_bias)
