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
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from effbench_methods.pruning.blocks import Block
from effbench_methods.pruning.coupling import ELSEWHERE, Group, Places

Floats = NDArray[np.float64]


@dataclass(slots=True)
class Plan:
    widths: NDArray[np.int64]  # Of each group.
    present: NDArray[np.bool_]  # For each block.


def layer_macs(network: nn.Module, images: Tensor) -> dict[str, int]:
    """The multiply-adds that each module does itself, such as an attention's products, for one of the images."""
    macs: Counter[str] = Counter()
    counter, running = FlopCounterMode(display=False), [""]

    def enter(name: str | None, *_: object) -> None:
        macs[running[-1]] += counter.get_total_flops() // 2 - macs.total()
        running[:] = running[:-1] if name is None else [*running, name]

    probe = deepcopy(network).eval().requires_grad_()
    for name, module in probe.named_modules():
        module.register_forward_pre_hook(partial(enter, name))
        module.register_forward_hook(partial(enter, None))
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), counter:  # Fused attention would not be counted.
        probe(images[:1].clone())
    return +macs


class Allocator:
    """A layer's cost is its dense cost, times the kept shares of the channels that it reads and writes."""

    def __init__(self, groups: list[Group], blocks: list[Block], costs: Mapping[str, int], multiple: int) -> None:
        self._multiple = multiple
        self._full = np.array([group.width for group in groups], np.int64)
        self._least = self._full.clip(max=multiple)
        self._costs = np.array(list(costs.values()), np.float64) / sum(costs.values())
        self._reads = _shares(costs, [group.readers for group in groups])
        self._writes = _shares(costs, [group.writers for group in groups])
        within = [[f"{name}.".startswith(f"{block.name}.") for name in costs] for block in blocks]
        self._within = np.array(within, float).reshape(len(blocks), len(costs))
        alike = [block.shape == other.shape for block in blocks for other in blocks]
        self._same_stage = np.array(alike, float).reshape(len(blocks), len(blocks))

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
        narrowed: list[tuple[int, int]] = []  # Each group, with its width before.
        while (costs := self._layer_costs(plan)).sum() > budget + 1e-9:
            narrower = np.maximum((plan.widths - 1) // self._multiple * self._multiple, self._least)
            losses = np.array([b[now] - b[then] for b, now, then in zip(best, plan.widths, narrower, strict=True)])
            savings = (self._reads + self._writes) @ costs * (plan.widths - narrower) / plan.widths.clip(1)
            if branches is not None:
                losses = np.concatenate([losses, branches * self._scarcity(plan)])
                savings = np.concatenate([savings, self._within @ costs])
            if not savings.any():
                break
            savings = savings.clip(max=costs.sum() - budget)  # Going past the budget earns nothing.
            move = int(np.argmin(np.divide(losses, savings, out=np.full_like(losses, np.inf), where=savings > 0)))
            if move < len(narrower):
                narrowed.append((move, plan.widths[move]))
                plan.widths[move] = narrower[move]
            else:
                plan.present[move - len(narrower)] = False
        for group, width in reversed(narrowed):  # A block is a large step, which can leave room for channels again.
            wider = Plan(plan.widths.copy(), plan.present)
            wider.widths[group] = width
            plan = wider if self.cost(wider) <= budget + 1e-9 else plan
        return plan

    def _scarcity(self, plan: Plan) -> Floats:
        """For each block, how much thinner its stage has become than the whole network.

        A score says what the network loses without that block alone. Its neighbours stand in for it while they last.
        """
        left = (self._same_stage @ plan.present).clip(1) / self._same_stage.sum(1)
        return np.asarray(plan.present.sum() / max(1, len(plan.present)) / left)

    def _layer_costs(self, plan: Plan) -> Floats:
        lost = 1 - plan.widths / self._full.clip(1)
        shares = (1 - lost @ self._reads) * (1 - lost @ self._writes) * (~plan.present @ self._within == 0)
        return np.asarray(self._costs * shares)


def _shares(layers: Mapping[str, int], sides: Sequence[Places]) -> Floats:
    """For the group of a row, its share of the channels of the layer of a column."""
    shares = np.zeros((len(sides), len(layers)))
    columns = {name: column for column, name in enumerate(layers)}
    for row, places in zip(shares, sides, strict=True):
        for name in places.keys() & columns.keys():
            row[columns[name]] = int((places[name] != ELSEWHERE).sum()) / len(places[name])
    return shares
