"""Shares a budget of multiply-adds among a network's channel groups and residual blocks."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from effbench_methods.pruning.coupling import Coupling

Floats = NDArray[np.float64]


@dataclass(slots=True)
class Plan:
    widths: NDArray[np.int64]  # Of each group.
    present: NDArray[np.bool_]  # For each block.


def layer_macs(network: nn.Module, images: Tensor) -> dict[str, int]:
    """The multiply-adds of each convolution and linear layer, for one of the images."""
    macs: Counter[str] = Counter()

    def count(name: str, layer: nn.Module, _: object, output: Tensor) -> None:
        macs[name] += output.numel() * layer.get_parameter("weight")[0].numel()

    probe = deepcopy(network).eval()
    for name, layer in probe.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(partial(count, name))
    with torch.no_grad():
        probe(images[:1])
    return macs


class Allocator:
    """A layer's cost is its dense cost, times the kept shares of the channels that it reads and writes."""

    def __init__(self, coupling: Coupling, costs: Mapping[str, int], multiple: int) -> None:
        groups, blocks = coupling.groups, coupling.blocks
        self._multiple = multiple
        self._full = np.array([group.width for group in groups], np.int64)
        self._least = np.array([group.width if group.fixed else min(group.width, multiple) for group in groups])
        self._costs = np.array(list(costs.values()), np.float64) / sum(costs.values())
        self._reads = _membership(costs, [() if group.fixed else group.readers for group in groups])
        self._writes = _membership(costs, [() if group.fixed else group.writers for group in groups])
        self._within = _membership(costs, [block.layers for block in blocks])

    def whole(self) -> Plan:
        return Plan(self._full.copy(), np.ones(len(self._within), bool))

    def cost(self, plan: Plan) -> float:
        """As a share of the dense network's."""
        return float(self._layer_costs(plan).sum())

    def least_cost(self, remove_blocks: bool) -> float:
        return self.cost(Plan(self._least, np.full(len(self._within), not remove_blocks)))

    def uniform(self, budget: float) -> Plan:
        """The widest network within the budget in which every group keeps the same share of its channels."""

        def at(per_mille: int) -> Plan:
            widths = self._multiple * np.rint(self._full * per_mille / 1000 / self._multiple).astype(np.int64)
            return Plan(widths.clip(self._least, self._full), self.whole().present)

        return at(max(0, bisect_right(range(1001), budget, key=lambda per_mille: self.cost(at(per_mille))) - 1))

    def greedy(self, start: Plan, budget: float, channels: Sequence[Floats], branches: Floats | None) -> Plan:
        """Give up what has the least score for its cost, until the budget holds. `branches` None keeps every block."""
        plan = Plan(start.widths.copy(), start.present.copy())
        best = [np.concatenate([[0], np.sort(scores)[::-1].cumsum()]) for scores in channels]
        while (costs := self._layer_costs(plan)).sum() > budget + 1e-9:
            narrower = np.maximum((plan.widths - 1) // self._multiple * self._multiple, self._least)
            losses = np.array([b[now] - b[then] for b, now, then in zip(best, plan.widths, narrower, strict=True)])
            savings = (self._reads + self._writes) @ costs * (plan.widths - narrower) / plan.widths.clip(1)
            if branches is not None:
                losses = np.concatenate([losses, branches])
                savings = np.concatenate([savings, self._within @ costs])
            if not savings.any():
                break
            savings = savings.clip(max=costs.sum() - budget)  # Going past the budget earns nothing.
            move = int(np.argmin(np.divide(losses, savings, out=np.full_like(losses, np.inf), where=savings > 0)))
            if move < len(narrower):
                plan.widths[move] = narrower[move]
            else:
                plan.present[move - len(narrower)] = False
        return plan

    def _layer_costs(self, plan: Plan) -> Floats:
        lost = 1 - plan.widths / self._full.clip(1)
        shares = (1 - lost @ self._reads) * (1 - lost @ self._writes) * (~plan.present @ self._within == 0)
        return np.asarray(self._costs * shares)


def _membership(layers: Mapping[str, int], lists: Sequence[Sequence[str]]) -> Floats:
    """1 where the list of a row names the layer of a column."""
    return np.array([[name in names for name in layers] for names in lists], float).reshape(len(lists), len(layers))
