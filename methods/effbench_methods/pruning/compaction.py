"""Rewrites a network's layers so that removed channels and blocks are really gone."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from effbench_methods.backbones.resnet import BasicBlock, PaddedShortcut


def with_projections(network: nn.Module) -> nn.Module:
    """An equal network whose zero-padding shortcuts are 1 x 1 convolutions, so that each stage has its own channels."""
    result = deepcopy(network)
    for block in result.modules():
        if isinstance(block, BasicBlock) and isinstance(block.shortcut, PaddedShortcut):
            inputs, outputs = block.conv1.in_channels, block.conv2.out_channels
            copying = block.shortcut(torch.eye(inputs).view(inputs, inputs, 1, 1)).transpose(0, 1)
            block.shortcut = nn.Conv2d(inputs, outputs, 1, stride=2, bias=False)
            block.shortcut.load_state_dict({"weight": copying})
    return result


def compacted(
    network: nn.Module, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor], removed: Iterable[str]
) -> nn.Module:
    """A copy without the `removed` modules, whose layers keep the inputs and outputs that are True."""
    result = deepcopy(network)
    for name, kept in inputs.items():
        layer = result.get_submodule(name)
        _pruner(layer).prune_in_channels(layer, _closed(kept))
    for name, kept in outputs.items():
        layer = result.get_submodule(name)
        _pruner(layer).prune_out_channels(layer, _closed(kept))
    for name in removed:
        result.set_submodule(name, nn.Identity())
    return result


def _pruner(layer: nn.Module) -> Any:
    from torch_pruning.ops import module2type
    from torch_pruning.pruner.function import PrunerBox

    return PrunerBox[module2type(layer)]


def _closed(kept: Tensor) -> list[int]:
    return (~kept).nonzero()[:, 0].tolist()
