"""The channels that must be removed together, as torch-pruning's dependency graph finds them."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from effbench_methods.errors import MethodError

ELSEWHERE = -1
# By layer: for each of its channels, the group's channel that it is, or ELSEWHERE. After a concatenation a layer has
# channels of several groups, and after a flatten each of them H x W times.
Places = dict[str, Tensor]

_PASSING = {"ELEMENTWISE", "CONCAT", "RESHAPE", "EXPAND", "SLICE"}  # Of torch-pruning's OPTYPE.


@dataclass(eq=False, slots=True)
class Group:
    """Channels of several layers, of which channel c is kept in all or in none."""

    width: int
    writers: Places = field(default_factory=dict)  # Layers with a filter or a slope for each channel.
    norms: Places = field(default_factory=dict)
    readers: Places = field(default_factory=dict)  # Layers that mix the channels.


def find_groups(network: nn.Module, image: Tensor) -> list[Group]:
    """The graph takes an operator that it does not know to leave the channels alone, so these must still be tried."""
    from torch_pruning import DependencyGraph  # It imports timm, which pruning single weights need not wait for.

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The trial finds what they guess at.
            return _groups(DependencyGraph(), network, image)
    except Exception as error:  # The library has no errors of its own.
        raise MethodError(
            f"Its channels cannot be traced by torch-pruning ({error!r}), as happens where they are split or shuffled. "
            'Use granularity = "weights".'
        ) from error


def _groups(tracer: Any, network: nn.Module, image: Tensor) -> list[Group]:
    names = {module: name for name, module in network.named_modules()}
    graph = tracer.build_dependency(network, (image.clone(),), verbose=False)
    groups, seen = [], set[nn.Module]()
    for layer in names:
        if layer in seen or layer not in graph.module2node or not _mixes(layer):
            continue
        narrow = graph.get_pruner_of_module(layer).prune_out_channels
        reached = _reached(graph.module2node[layer], narrow)
        width = len(layer.get_parameter("weight"))
        if not all(n.type.name in _PASSING or _mixes(n.module) or _is_channelwise(n.module) for n, _ in reached):
            seen |= {node.module for node, step in reached if graph.is_out_channel_pruning_fn(step)}
        elif group := _group(graph, graph.get_pruning_group(layer, narrow, range(width)), width, names):
            groups.append(group)
            seen |= set(map(network.get_submodule, group.writers))
    return groups


def flat_places(groups: Sequence[Group], sides: Iterable[Mapping[str, Tensor]]) -> Places:
    """Numbers the channels of all groups in a row. `sides` has each group's readers, say."""
    merged: Places = {}
    first = 0
    for group, places in zip(groups, sides, strict=True):
        for name, own in places.items():
            merged[name] = torch.where(own == ELSEWHERE, merged.get(name, own), own + first)
        first += group.width
    return merged


def _reached(root: Any, narrow: Any) -> set[tuple[Any, Any]]:
    """The nodes that narrowing the root may touch. Following each channel to them is slow through attention."""
    reached, waiting = {(root, narrow)}, [(root, narrow)]
    while waiting:
        node, step = waiting.pop()
        new = {(link.target, link.handler) for link in node.dependencies if link.is_triggered_by(step)} - reached
        reached |= new
        waiting += new
    return reached


def _group(graph: Any, items: Any, width: int, names: Mapping[nn.Module, str]) -> Group | None:
    group = Group(width)
    for item in items:
        layer = item.dep.target.module
        if item.dep.target.type.name in _PASSING:
            continue
        reads = _mixes(layer) and not graph.is_out_channel_pruning_fn(item.dep.handler)
        count = graph.get_in_channels(layer) if reads else graph.get_out_channels(layer)
        if max(item.idxs) >= count or (_mixes(layer) and not reads and not len(set(item.idxs)) == count == width):
            return None
        side = group.readers if reads else group.norms if _is_norm(layer) else group.writers
        side.setdefault(names[layer], torch.full((count,), ELSEWHERE))[item.idxs] = torch.tensor(item.root_idxs)
    return group if group.readers else None  # Nothing reads the logits.


def _mixes(layer: object) -> bool:
    return isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)


def _is_norm(layer: object) -> bool:
    return isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.affine


def _is_channelwise(layer: object) -> bool:
    depthwise = isinstance(layer, nn.Conv2d) and 1 < layer.groups == layer.in_channels == layer.out_channels
    return depthwise or _is_norm(layer) or (isinstance(layer, nn.PReLU) and layer.num_parameters > 1)
