"""Traces a network to find the channels that must be removed together, and the residual blocks that can go whole."""

import operator
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch import fx, nn
from torch.nn import functional

from effbench_methods.errors import MethodError

_ADDS = {operator.add, operator.iadd, torch.add, "add", "add_"}
_JOINS = {*_ADDS, operator.mul, torch.mul, "mul"}
_RELUS = {nn.ReLU, functional.relu, torch.relu, "relu", "relu_"}
_FLATTENS = {nn.Flatten, torch.flatten, "flatten"}
_CHANNELWISE = {
    *_RELUS,
    *(nn.ReLU6, nn.LeakyReLU, nn.SiLU, nn.GELU, nn.Hardswish, nn.Sigmoid, nn.Hardsigmoid, nn.Identity, nn.Dropout),
    *(nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, functional.adaptive_avg_pool2d),
}


@dataclass(eq=False, slots=True)
class Group:
    """Channels of several layers, of which channel c is kept in all or in none."""

    width: int
    fixed: bool = False  # The image, the logits, and whatever an unknown operator touches.
    writers: list[str] = field(default_factory=list)  # Convolutions with a filter for each channel.
    norms: list[str] = field(default_factory=list)
    readers: list[str] = field(default_factory=list)  # Layers that mix the channels.


@dataclass(frozen=True, slots=True)
class Block:
    """A module that passes its input on unchanged once its residual branch gives zeros."""

    name: str
    layers: tuple[str, ...]  # Of the branch, in order.


@dataclass(frozen=True, slots=True)
class Coupling:
    groups: list[Group]
    blocks: list[Block]


def trace(network: nn.Module) -> Coupling:
    try:
        nodes = list(fx.Tracer().trace(network).nodes)
    except Exception as error:  # Tracing runs the network's own code.
        raise MethodError(f'Its channels cannot be traced ({error}). Use granularity = "weights".') from error
    walk = _Walk(network, nodes)
    for node in nodes:
        walk.visit(node)
    groups = [group for group in dict.fromkeys(walk.groups.values()) if group.writers or group.readers]
    return Coupling(groups, [block for node in nodes if (block := walk.block_closed_by(node))])


def is_depthwise(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and 1 < layer.groups == layer.in_channels == layer.out_channels


class _Walk:
    def __init__(self, network: nn.Module, nodes: list[fx.Node]) -> None:
        self.groups: dict[fx.Node, Group] = {}
        self._nodes = nodes
        self._modules = {n: network.get_submodule(str(n.target)) for n in nodes if n.op == "call_module"}
        self._calls = Counter(self._modules.values())
        self._flat: set[fx.Node] = set()

    def visit(self, node: fx.Node) -> None:
        inputs = [self.groups[source] for source in node.all_input_nodes]
        group = self._through_layer(node, inputs[0]) if node in self._modules and inputs else None
        kind = self._kind(node)
        if kind in _CHANNELWISE or (kind in _FLATTENS and self._flattens_images(node)):
            group = inputs[0]
            if kind in _FLATTENS or node.all_input_nodes[0] in self._flat:
                self._flat.add(node)
        elif kind in _JOINS and len(inputs) == 2 and inputs[0].width == inputs[1].width:
            group = self._merge(*inputs)
        if group is None:
            for touched in inputs:
                touched.fixed = True
        self.groups[node] = group or Group(0, fixed=True)

    def block_closed_by(self, add: fx.Node) -> Block | None:
        if self._kind(add) not in _ADDS or len(add.all_input_nodes) != 2 or "nn_module_stack" not in add.meta:
            return None
        name = _owners(add)[-1]
        inside = [node for node in self._nodes if name in _owners(node)]
        sources = {source for node in inside for source in node.all_input_nodes} - set(inside)
        for shortcut, branch in (add.all_input_nodes, add.all_input_nodes[::-1]):
            origin = shortcut.all_input_nodes[0] if self._kind(shortcut) is nn.Identity else shortcut
            # A ReLU after the addition changes nothing if the block's input comes from one.
            last = inside[inside.index(add) + 1 :]
            idle = all(self._kind(node) in _RELUS and self._kind(origin) in _RELUS for node in last)
            if sources == {origin} and idle and self._kind(branch) in (nn.Conv2d, nn.BatchNorm2d):
                layers = [node for node in inside[: inside.index(branch) + 1] if node in self._modules]
                return Block(name, tuple(str(node.target) for node in layers))
        return None

    def _through_layer(self, node: fx.Node, source: Group) -> Group | None:
        layer, name = self._modules[node], str(node.target)
        if self._calls[layer] > 1:
            return None
        if isinstance(layer, nn.BatchNorm2d) and layer.affine:
            source.norms.append(name)
            return source
        if is_depthwise(layer):
            source.writers.append(name)
            return source
        if isinstance(layer, nn.Conv2d) and layer.groups == 1:
            source.readers.append(name)
            return Group(layer.out_channels, writers=[name])
        if isinstance(layer, nn.Linear) and node.all_input_nodes[0] in self._flat:
            source.readers.append(name)
            return Group(layer.out_features, fixed=True)
        return None

    def _merge(self, kept: Group, other: Group) -> Group:
        if other is not kept:
            kept.fixed |= other.fixed
            kept.writers += other.writers
            kept.norms += other.norms
            kept.readers += other.readers
            self.groups = {node: kept if group is other else group for node, group in self.groups.items()}
        return kept

    def _flattens_images(self, node: fx.Node) -> bool:
        layer = self._modules.get(node)
        dims = (layer.start_dim, layer.end_dim) if layer else (*node.args[1:], *node.kwargs.values())
        return dims in ((1,), (1, -1))

    def _kind(self, node: fx.Node) -> object:
        """A module's class, a function, or a method's name."""
        if node in self._modules:
            return type(self._modules[node])
        return node.target if node.op in ("call_function", "call_method") else None


def _owners(node: fx.Node) -> list[str]:
    """The modules that were running when the node was made, outermost first."""
    return [name for name, _ in node.meta.get("nn_module_stack", {}).values()]
