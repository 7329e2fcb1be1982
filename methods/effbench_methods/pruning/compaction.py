"""Rewrites a network's layers so that removed channels and blocks are really gone."""

from collections.abc import Iterable, Mapping
from copy import deepcopy

import torch
from torch import Tensor, nn

from effbench_methods.backbones.resnet import BasicBlock, PaddedShortcut
from effbench_methods.pruning.coupling import Block, Group, is_depthwise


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


def compacted(network: nn.Module, kept: Mapping[Group, Tensor], removed: Iterable[Block] = ()) -> nn.Module:
    """A copy with only the channels that are True in `kept`."""
    result = deepcopy(network)
    for group, mask in kept.items():
        for name in (*group.writers, *group.norms):
            _keep_outputs(result.get_submodule(name), mask)
        for name in group.readers:
            _keep_inputs(result.get_submodule(name), mask)
    for block in removed:
        result.set_submodule(block.name, nn.Identity())
    return result


def _keep_outputs(layer: nn.Module, mask: Tensor) -> None:
    for name, parameter in list(layer.named_parameters()):
        setattr(layer, name, nn.Parameter(parameter.detach()[mask], parameter.requires_grad))
    width = int(mask.sum())
    if isinstance(layer, nn.Conv2d):
        if is_depthwise(layer):
            layer.groups = layer.in_channels = width
        layer.out_channels = width
    elif isinstance(layer, nn.BatchNorm2d):
        layer.num_features = width
        if layer.running_mean is not None and layer.running_var is not None:
            layer.running_mean, layer.running_var = layer.running_mean[mask], layer.running_var[mask]


def _keep_inputs(layer: nn.Module, mask: Tensor) -> None:
    weight = layer.get_parameter("weight")
    columns = mask.repeat_interleave(weight.shape[1] // len(mask))  # After a flatten, a channel has H x W of them.
    layer.weight = nn.Parameter(weight.detach()[:, columns].contiguous(), weight.requires_grad)
    setattr(layer, "in_features" if isinstance(layer, nn.Linear) else "in_channels", int(columns.sum()))
