"""A network whose channels and residual branches can be switched off, and later removed."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from effbench_methods.pruning.allocation import Plan
from effbench_methods.pruning.blocks import Block
from effbench_methods.pruning.compaction import compacted
from effbench_methods.pruning.coupling import Group, Places, flat_places


class _StraightThrough(torch.autograd.Function):
    """m * a, whose closed entries still pass back a share of their gradient."""

    @staticmethod
    def forward(ctx: Any, activation: Tensor, mask: Tensor, closed_gradient: float) -> Tensor:
        gate = mask.to(activation.dtype)
        ctx.shares = gate.clamp(min=closed_gradient)
        return activation * gate

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.shares, None, None


class Wiring(nn.Module):
    """Carries values between the groups' channels, in a row, and the channels of some layers."""

    places: Tensor

    def __init__(self, places: Places) -> None:
        super().__init__()
        self.layers, self._sizes = list(places), [len(own) for own in places.values()]
        self.register_buffer("places", torch.cat([torch.zeros(0).long(), *places.values()]), persistent=False)

    def spread(self, mask: Tensor) -> dict[str, Tensor]:
        """By layer. A channel that is in no group is open."""
        gates = functional.pad(mask, (0, 1), value=True)[self.places]
        return dict(zip(self.layers, gates.split(self._sizes), strict=True))

    def gather(self, values: Sequence[Tensor], like: Tensor) -> Tensor:
        """The sum, for each of the groups' channels, of the values of the layers' channels that are it."""
        sums = like.new_zeros(len(like) + 1)
        return sums.index_add_(0, self.places % len(sums), torch.cat([sums[:0], *values]))[:-1]


class GatedNetwork(nn.Module):
    """A channel is gated where it is read, after its norm and ReLU: gated earlier, it would get no useful gradient.

    `mask` and `scores` have an entry for every channel of every group, and then one for every block.
    """

    mask: Tensor
    scores: Tensor
    finished: nn.Module  # The compact network, which takes over once the mask is final.

    def __init__(
        self, backbone: nn.Module, groups: list[Group], blocks: list[Block], pruned_gradient: float = 0.0
    ) -> None:
        super().__init__()
        self.backbone, self.groups, self.blocks = backbone, groups, blocks
        self.readers = Wiring(flat_places(groups, (group.readers for group in groups)))
        self.writers = Wiring(flat_places(groups, (group.writers | group.norms for group in groups)))
        self.scalers = Wiring(flat_places(groups, (group.norms or group.writers for group in groups)))
        self._pruned_gradient = pruned_gradient
        self._sizes = [*(group.width for group in groups), len(blocks)]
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
        return Plan(np.array([int(mask.sum()) for mask in channels], np.int64), blocks.numpy().copy())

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
        removed = [block.name for block, kept in zip(self.blocks, self.parts(self.mask)[1], strict=True) if not kept]
        return compacted(self.backbone, self.readers.spread(self.mask), self.writers.spread(self.mask), removed)

    @contextmanager
    def _gates(self) -> Iterator[None]:
        layer = self.backbone.get_submodule
        with ExitStack() as hooks:
            for name, mask in self.readers.spread(self.mask).items():
                if _may_close(mask):
                    hooks.enter_context(layer(name).register_forward_pre_hook(partial(self._gate_input, mask)))
            for block, mask in zip(self.blocks, self.parts(self.mask)[1], strict=True):
                for name in block.ends if _may_close(mask) else ():
                    hooks.enter_context(layer(name).register_forward_hook(partial(self._gate_output, mask)))
            yield

    def _gate_input(self, mask: Tensor, layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        return self._gate_output(mask if isinstance(layer, nn.Linear) else mask[:, None, None], layer, (), inputs[0])

    def _gate_output(self, mask: Tensor, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        gated: Tensor = _StraightThrough.apply(output, mask, self._pruned_gradient)
        return gated


def _may_close(mask: Tensor) -> bool:
    """On a GPU every gate runs, since a captured step must also serve later masks."""
    return not (mask.is_cpu and mask.all())
