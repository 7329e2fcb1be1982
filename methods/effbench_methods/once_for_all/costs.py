"""Costs of whole populations, by one matrix product and one look-up."""

from collections.abc import Mapping
from itertools import product

import numpy as np
from numpy.typing import NDArray

from effbench_methods.once_for_all.space import RESOLUTION, Genes, Slot, Space

Values = NDArray[np.float64]


class Summed:
    """A cost that is a constant plus the sum over the blocks that run."""

    def __init__(self, space: Space, by_key: Mapping[str, float], offset: float = 0.0) -> None:
        self._space, self._offset = space, offset
        self._tables = []  # For each slot, with an axis for each of its `_axes`.
        self._strides = np.zeros((len(space.genes), len(space.slots)), np.float32)
        for place, (slot, entries) in enumerate(zip(space.slots, space.placed, strict=True)):
            axes = _axes(slot)
            table = np.array([by_key[entry.key] for entry in entries], float)
            table = table.reshape(space.counts[[RESOLUTION, *slot.genes]])
            if slot.gate.least:
                table = table[..., None] * (np.arange(space.counts[slot.gate.gene]) >= slot.gate.least)
            self._tables.append(table)
            self._strides[axes, place] = np.array(table.strides) // table.itemsize
        self._starts = np.cumsum([0] + [table.size for table in self._tables[:-1]])
        self._entries = np.concatenate([table.ravel() for table in self._tables])

    def __call__(self, population: Genes) -> Values:
        places = (population.astype(np.float32) @ self._strides).astype(np.intp) + self._starts
        sums: Values = self._entries[places] @ np.ones(len(self._starts)) + self._offset
        return sums

    def cheapest(self) -> Genes:
        """Exact, though noise may make a larger block the cheaper. Only genes that several slots share are listed."""
        space = self._space
        uses = np.bincount(
            [gene for slot in space.slots for gene in (RESOLUTION, *slot.genes)], minlength=len(space.genes)
        )
        combinations = product(
            *(range(count if used > 1 else 1) for count, used in zip(space.counts, uses, strict=True))
        )
        population = np.array(list(combinations), np.int8)
        for slot, table in zip(space.slots, self._tables, strict=True):
            if own := [gene for gene in slot.genes if uses[gene] == 1]:
                options = np.array(list(product(*map(range, space.counts[own]))), np.int8)
                trials = np.repeat(population[:, None], len(options), axis=1)
                trials[:, :, own] = options
                population[:, own] = options[table[tuple(trials[:, :, _axes(slot)].T)].argmin(0)]
        return space.canonical(population[self(population).argmin()])


def macs(space: Space) -> Summed:
    return Summed(space, {key: block.macs(size) for key, block, size in space.catalogue})


def params(space: Space) -> Summed:
    return Summed(space, {key: block.params for key, block, _ in space.catalogue})


def _axes(slot: Slot) -> list[int]:
    return [RESOLUTION, *slot.genes, *([slot.gate.gene] if slot.gate.least else [])]
