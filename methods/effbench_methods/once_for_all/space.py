"""A space of subnets. A subnet is a row of integers, so that whole populations are handled as arrays."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from effbench_methods.errors import MethodError
from effbench_methods.once_for_all.blocks import Block, Size, with_sizes

# One subnet, or a row for each of many: for every gene, the index of its value.
Genes = NDArray[np.int8]

RESOLUTION = 0  # The first gene of every space.
LANDMARKS = ("smallest", "medium", "largest")


class Images(NamedTuple):
    channels: int
    height: int
    width: int
    classes: int

    def __str__(self) -> str:
        return f"{self.width} x {self.height} images of {self.channels} channel(s) and {self.classes} classes"


class Placed(NamedTuple):
    key: str
    block: Block
    size: Size  # Of its input.


class Gate(NamedTuple):
    """Open where a depth gene has at least this index."""

    gene: int = RESOLUTION
    least: int = 0


@dataclass(frozen=True, slots=True)
class Gene:
    letter: str  # r, d, k, e or w: resolution, depth, kernel, expansion or width.
    values: tuple[Any, ...]  # Rising.
    gate: Gate = Gate()  # noqa: RUF009 (immutable)


@dataclass(frozen=True, slots=True)
class Slot:
    """A place in the chain."""

    name: str
    block: Callable[..., Block]  # From the values of its genes.
    genes: tuple[int, ...] = ()
    gate: Gate = Gate()  # noqa: RUF009 (immutable)


@dataclass(frozen=True, eq=False)
class Space:
    name: str
    images: Images
    genes: tuple[Gene, ...]
    slots: tuple[Slot, ...]

    def __str__(self) -> str:
        return f"{self.name} for {self.images}"

    @cached_property
    def counts(self) -> Genes:
        """How many values each gene has."""
        return np.array([len(gene.values) for gene in self.genes], np.int8)

    @property
    def largest(self) -> Genes:
        return self.counts - np.int8(1)

    @property
    def resolutions(self) -> tuple[int, ...]:
        return self.genes[RESOLUTION].values

    @property
    def architectures(self) -> int:
        """At one resolution."""
        gates = {gene.gate.gene for gene in self.genes} - {RESOLUTION}

        def behind(gate: int, index: int) -> int:
            return math.prod(len(g.values) for g in self.genes if g.gate.gene == gate and g.gate.least <= index)

        free = behind(RESOLUTION, 0) // math.prod(len(self.genes[gene].values) for gene in (RESOLUTION, *gates))
        return free * math.prod(sum(behind(gate, index) for index in range(self.counts[gate])) for gate in gates)

    def size(self, resolution_index: int) -> Size:
        """A resolution is the image's height. Its width keeps the proportions."""
        height = self.resolutions[resolution_index]
        return height, max(1, round(height * self.images.width / self.images.height))

    def active(self, genes: Genes) -> NDArray[np.bool_]:
        """False for the genes of blocks that are left out."""
        return genes[..., self._gates[0]] >= self._gates[1]

    def canonical(self, genes: Genes) -> Genes:
        """Equal subnets get equal genes."""
        return genes * self.active(genes)

    def sample(self, rng: np.random.Generator, count: int, lowest: Genes | int = 0) -> Genes:
        """Every gene uniform and independent."""
        return self.canonical(rng.integers(lowest, self.counts, (count, len(self.genes)), np.int8))

    def spread(self, rng: np.random.Generator, count: int) -> Genes:
        """From the smallest to the largest, where uniform draws would crowd around the middle."""
        leaning = rng.permutation(np.linspace(0.05, 0.95, count))[:, None]
        genes = rng.binomial(self.largest, leaning).astype(np.int8)
        genes[:, RESOLUTION] = np.arange(count) % len(self.resolutions)
        return self.canonical(genes)

    def blocks(self, genes: Genes) -> dict[str, Block]:
        """Those that run, by the names of their slots."""
        indices = genes.tolist()
        return {
            slot.name: slot.block(*(self.genes[gene].values[indices[gene]] for gene in slot.genes))
            for slot in self.slots
            if indices[slot.gate.gene] >= slot.gate.least
        }

    def keys(self, genes: Genes) -> list[str]:
        """Of its blocks, in a cost table."""
        size = self.size(genes[RESOLUTION])
        return [_key(size, *placed) for placed in with_sizes(self.blocks(genes).values(), size)]

    def options(self, slot: Slot, lowest: Genes | None = None) -> Iterator[Block]:
        """Every block that the slot can hold, in row-major order of its genes."""
        values = (self.genes[gene].values[0 if lowest is None else lowest[gene] :] for gene in slot.genes)
        return (slot.block(*chosen) for chosen in product(*values))

    @cached_property
    def placed(self) -> list[list[Placed]]:
        """For each slot, all its options at the first resolution, then all at the next."""
        largest, placed = self.blocks(self.largest).values(), [list[Placed]() for _ in self.slots]
        for image in map(self.size, range(len(self.resolutions))):
            for slot, entries, (_, size) in zip(self.slots, placed, with_sizes(largest, image), strict=True):
                entries += [Placed(_key(image, block, size), block, size) for block in self.options(slot)]
        return placed

    @cached_property
    def catalogue(self) -> list[Placed]:
        """Every block at every resolution, once."""
        return list(dict.fromkeys(entry for entries in self.placed for entry in entries))

    def arch(self, genes: Genes) -> dict[str, Any]:
        """As the official code describes a subnet. Widths are indices there too."""
        lists: dict[str, Any] = {}
        for gene, index in zip(self.genes, genes.tolist(), strict=True):
            lists.setdefault(gene.letter, []).append(index if gene.letter == "w" else gene.values[index])
        names = {"k": "ks", "e": "e", "d": "d", "w": "w"}
        return {name: lists[letter] for letter, name in names.items() if letter in lists} | {"r": lists["r"][0]}

    def name_of(self, genes: Genes) -> str:
        """Like r24-d121-k3553-e2442, with a digit for each block that runs."""
        parts: dict[str, str] = {}
        for gene, index, active in zip(self.genes, genes.tolist(), self.active(genes).tolist(), strict=True):
            parts[gene.letter] = parts.get(gene.letter, "") + _spellings(gene)[index] * active
        return "-".join(letter + parts[letter] for letter in "rdkew" if letter in parts)

    def genes_of(self, name: str) -> Genes:
        landmarks = dict(
            zip(LANDMARKS, (self.largest * np.int8(0), self.counts // np.int8(2), self.largest), strict=True)
        )
        if name in landmarks:
            return self.canonical(landmarks[name])
        parts: Mapping[str, str] = dict(re.findall(r"([rdkew])(\d+)", name))
        digits = {letter: iter([text] if letter == "r" else text) for letter, text in parts.items()}
        genes = np.zeros_like(self.counts)
        for place, gene in enumerate(self.genes):  # A gate comes before the genes behind it.
            if genes[gene.gate.gene] >= gene.gate.least:
                digit, known = next(digits.get(gene.letter, iter(())), ""), _spellings(gene)
                genes[place] = known.index(digit) if digit in known else 0
        if self.name_of(genes) != name:
            raise MethodError(
                f"{name!r} is no subnet of {self}. Name one as a search does, such as "
                f"{self.name_of(landmarks['smallest'])}, or choose from: {', '.join(LANDMARKS)}."
            )
        return genes

    @cached_property
    def _gates(self) -> tuple[NDArray[np.intp], Genes]:
        return np.array([g.gate.gene for g in self.genes]), np.array([g.gate.least for g in self.genes], np.int8)


def _key(image: Size, block: Block, size: Size) -> str:
    return f"{image[0]}/{block.key(size)}"


def _spellings(gene: Gene) -> list[str]:
    """Fractions are written as their indices."""
    return [str(value if isinstance(value, int) else index) for index, value in enumerate(gene.values)]
