"""Learns which channels and blocks of a network can be removed, and keeps only what a trial bears out."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from effbench_methods.backbones.examples import example_image
from effbench_methods.errors import MethodError
from effbench_methods.pruning.blocks import find_blocks
from effbench_methods.pruning.compaction import with_projections
from effbench_methods.pruning.coupling import Group, find_groups
from effbench_methods.pruning.gates import GatedNetwork
from effbench_methods.training.loop import seeded

_TOLERANCE = 1e-4  # As a share of the largest logit.


def gated(network: nn.Module, pruned_gradient: float = 0.0) -> GatedNetwork:
    """A copy with a gate on all that can be removed."""
    backbone = with_projections(network)
    with seeded(0), torch.enable_grad():
        image = example_image(backbone)
        probe = _sensitive_copy(backbone, image)
        groups = _sound(probe, image, find_groups(probe, image))
        return GatedNetwork(backbone, groups, find_blocks(probe, image), pruned_gradient)


class _WithoutBranches(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is Tensor.__bool__:
            raise MethodError(
                'Its channels cannot be traced, as its code branches on a tensor\'s value. Use granularity = "weights".'
            )
        return func(*args, **kwargs or {})


@torch.no_grad()
def _sensitive_copy(network: nn.Module, image: Tensor) -> nn.Module:
    """In it every layer shows in the logits. A fresh network's zeros, or its fading activations, would hide some."""

    def rescale(norm: Any, inputs: tuple[Tensor, ...]) -> None:
        norm.running_mean.zero_()
        norm.running_var.fill_(inputs[0].square().mean())

    probe = deepcopy(network).eval().requires_grad_()
    for parameter in probe.parameters():
        if parameter.min() == parameter.max():
            parameter.add_(torch.rand_like(parameter) - 0.5)
    with ExitStack() as hooks, _WithoutBranches():
        for norm in probe.modules():
            if isinstance(norm, nn.BatchNorm2d) and norm.track_running_stats:
                hooks.enter_context(norm.register_forward_pre_hook(rescale))
        probe(image.clone())
    return probe


@torch.no_grad()
def _sound(network: nn.Module, image: Tensor, groups: list[Group]) -> list[Group]:
    """Those in which removing channels does what closing them does. One trial serves all, unless it fails."""
    if not groups:
        return []
    trial = GatedNetwork(network, groups, [])
    for kept in trial.parts(trial.mask)[0]:
        kept[torch.randperm(len(kept))[: (len(kept) + 1) // 3]] = False
    try:
        closed, removed = trial(image.clone()), trial.compact()(image.clone())
        if closed.shape == removed.shape and (closed - removed).abs().max() <= _TOLERANCE * closed.abs().max():
            return groups
    except Exception:  # The network's code may count on a width, and fail in any way.
        pass
    half = len(groups) // 2
    return _sound(network, image, groups[:half]) + _sound(network, image, groups[half:]) if half else []
