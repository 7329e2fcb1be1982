"""A network whose channels and residual branches can be switched off, and later removed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from effbench_methods.pruning.allocation import Plan
from effbench_methods.pruning.compaction import compacted, with_projections
from effbench_methods.pruning.coupling import trace


class _StraightThrough(torch.autograd.Function):
    """m * a, whose closed entries still pass back a share of their gradient."""

    @staticmethod
    def forward(ctx: Any, activation: Tensor, mask: Tensor, closed_gradient: float) -> Tensor:
        gate = mask.repeat_interleave(activation.shape[1] // len(mask)).to(activation.dtype)
        gate = gate.view(1, -1, *[1] * (activation.ndim - 2))
        ctx.shares = gate.clamp(min=closed_gradient)
        return activation * gate

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.shares, None, None


class GatedNetwork(nn.Module):
    """A channel is gated where it is read, after its norm and ReLU: gated earlier, it would get no useful gradient.

    `mask` and `scores` have an entry for every channel of every group, and then one for every block.
    """

    mask: Tensor
    scores: Tensor
    finished: nn.Module  # The compact network, which takes over once the mask is final.

    def __init__(self, backbone: nn.Module, pruned_gradient: float = 0.0) -> None:
        super().__init__()
        self.backbone = with_projections(backbone)
        self.coupling = trace(self.backbone)
        self._pruned_gradient = pruned_gradient
        self._sizes = [*(group.width for group in self.coupling.groups), len(self.coupling.blocks)]
        self.register_buffer("mask", torch.ones(sum(self._sizes), dtype=torch.bool))
        self.register_buffer("scores", torch.zeros(sum(self._sizes)))

    def forward(self, x: Tensor) -> Tensor:
        with self._gates():
            logits: Tensor = self.backbone(x)
        return logits

    def parts(self, flat: Tensor) -> tuple[list[Tensor], Tensor]:
        """Views of each group's entries, and of the blocks'."""
        *channels, blocks = flat.split(self._sizes)
        return channels, blocks

    @property
    def plan(self) -> Plan:
        channels, blocks = self.parts(self.mask.cpu())
        return Plan(torch.stack([mask.sum() for mask in channels]).numpy(), blocks.numpy().copy())

    def follow(self, plan: Plan, scores: Tensor) -> None:
        """Open the best channels of each group, as many as planned."""
        mask = torch.zeros_like(scores, dtype=torch.bool)
        channels, blocks = self.parts(mask)
        for kept, own_scores, width in zip(channels, self.parts(scores)[0], plan.widths, strict=True):
            kept[own_scores.argsort(descending=True, stable=True)[:width]] = True
        blocks.copy_(torch.from_numpy(plan.present))
        self.mask.copy_(mask)

    def compact(self) -> nn.Module:
        """An ordinary, smaller network that computes the same."""
        channels, blocks = self.parts(self.mask)
        kept = {group: mask for group, mask in zip(self.coupling.groups, channels, strict=True) if not mask.all()}
        removed = [block for block, present in zip(self.coupling.blocks, blocks, strict=True) if not present]
        return compacted(self.backbone, kept, removed)

    @contextmanager
    def _gates(self) -> Iterator[None]:
        channels, blocks = self.parts(self.mask)
        layer = self.backbone.get_submodule
        with ExitStack() as hooks:
            for group, mask in zip(self.coupling.groups, channels, strict=True):
                if not group.fixed and _may_close(mask):
                    for name in group.readers:
                        hooks.enter_context(layer(name).register_forward_pre_hook(partial(self._gate_input, mask)))
            for block, mask in zip(self.coupling.blocks, blocks[:, None], strict=True):
                if _may_close(mask):
                    hooks.enter_context(layer(block.layers[-1]).register_forward_hook(partial(self._gate_output, mask)))
            yield

    def _gate_input(self, mask: Tensor, layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        return self._gate_output(mask, layer, inputs, inputs[0])

    def _gate_output(self, mask: Tensor, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        gated: Tensor = _StraightThrough.apply(output, mask, self._pruned_gradient)
        return gated


def _may_close(mask: Tensor) -> bool:
    """On a GPU every gate runs, since a captured step must also serve later masks."""
    return not (mask.is_cpu and mask.all())
