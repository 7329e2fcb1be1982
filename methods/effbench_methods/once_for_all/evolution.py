"""Evolution of the whole front at once, on arrays.

The front so far is the population. A generation breeds many children, whose costs are cheap to look up. A linear model
of what each gene adds to the accuracy then picks those most likely to rise above the front, and only they are scored.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from effbench_methods.once_for_all.accuracy import Floats, encode
from effbench_methods.once_for_all.costs import Summed, Values
from effbench_methods.once_for_all.space import Genes, Space

EVALUATIONS = 30_000
_GENERATIONS = 40
_CHILDREN_PER_SCORE = 6
_CROSSED_SHARE = 0.4
_NEIGHBOURHOOD = 0.04  # Of the front, from which a parent's mate comes.
_BLOCK_ROWS = 256


@dataclass(frozen=True, slots=True)
class Front:
    """In order of the first cost."""

    genes: Genes
    top1_pct: Values
    costs: Values  # A column for each.

    def __len__(self) -> int:
        return len(self.genes)

    def __getitem__(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Front":
        return Front(self.genes[rows], self.top1_pct[rows], self.costs[rows])

    def __add__(self, other: "Front") -> "Front":
        genes, costs = np.vstack([self.genes, other.genes]), np.vstack([self.costs, other.costs])
        return Front(genes, np.hstack([self.top1_pct, other.top1_pct]), costs)

    def undominated(self) -> "Front":
        """Of equal subnets, one is kept."""
        ordered = self[np.lexsort((-self.top1_pct, *self.costs.T[::-1]))]
        scores = ordered.top1_pct
        if self.costs.shape[1] == 1:
            return ordered[scores > np.maximum.accumulate(np.r_[-np.inf, scores[:-1]])]
        # Only an earlier row can dominate, and only one that is itself kept need be asked.
        rest, kept = np.c_[-scores, ordered.costs[:, 1:]], np.zeros(len(scores), bool)
        for start in range(0, len(scores), _BLOCK_ROWS):
            rows = np.arange(start, min(start + _BLOCK_ROWS, len(scores)))
            rivals = np.r_[np.flatnonzero(kept), rows]
            beaten = rivals < rows[:, None]
            for column in rest.T:
                beaten &= column[rivals] <= column[rows, None]
            kept[rows] = ~beaten.any(1)
        return ordered[kept]

    def within(self, limits: Sequence[float]) -> "Front":
        return self[np.flatnonzero((self.costs <= limits).all(1))]


def scored(population: Genes, top1_pct: Values, costs: Sequence[Summed]) -> Front:
    return Front(population, top1_pct, np.stack([cost(population) for cost in costs], axis=1))


def evolve(
    space: Space,
    accuracy: Callable[[Genes], Values],
    costs: Sequence[Summed],
    limits: Sequence[float] | None = None,
    evaluations: int = EVALUATIONS,
    seed: int = 0,
) -> Front:
    """With a limit for each cost, the effort goes to the accurate end of what fits. It may be that nothing does."""
    rng, per_generation = np.random.default_rng(seed), max(1, evaluations // _GENERATIONS)
    first = np.vstack([space.spread(rng, per_generation), space.largest, *(cost.cheapest() for cost in costs)])
    everything = scored(first, accuracy(first), costs)
    effects = _effects(encode(space, first), everything.top1_pct)
    front, seen = everything.undominated(), _Seen(space, rng)
    seen.add(first)
    for _ in range(_GENERATIONS - 1):
        if limits is not None and len(fitting := front.within(limits)):
            front = fitting
        level = np.log(front.costs) @ (mix := rng.dirichlet(np.ones(len(costs))))
        front, level = front[order := level.argsort()], level[order]
        parents = _parents(rng, level, per_generation * _CHILDREN_PER_SCORE, towards_best=limits is not None)
        children = _bred(rng, space, front.genes, parents)
        new = seen.unknown(children)
        parents, children = parents[new], children[new]
        gains = encode(space, children) @ effects - (encode(space, front.genes) @ effects)[parents]
        brood = scored(children, front.top1_pct[parents] + gains, costs)
        promise = brood.top1_pct - np.interp(np.log(brood.costs) @ mix, level, np.maximum.accumulate(front.top1_pct))
        if limits is not None and len(fitting):
            promise[(brood.costs > limits).any(1)] = -np.inf
        brood = brood[np.argsort(-promise)[:per_generation]]
        seen.add(brood.genes)
        front = (front + Front(brood.genes, accuracy(brood.genes), brood.costs)).undominated()
    return front if limits is None else front.within(limits)


def _effects(encoded: Floats, top1_pct: Values) -> Floats:
    """A ridge regression's weights."""
    centred = encoded - encoded.mean(0)
    gram = centred.T @ centred + np.eye(encoded.shape[1])
    return np.linalg.solve(gram, centred.T @ (top1_pct - top1_pct.mean())).astype(np.float32)


def _parents(rng: np.random.Generator, level: Values, count: int, towards_best: bool) -> NDArray[np.intp]:
    """Evenly along the logarithm of the cost, however thickly the front is settled."""
    shares = rng.power(6 if towards_best else 1, count)
    rows: NDArray[np.intp] = np.searchsorted(level, level[0] + shares * (level[-1] - level[0]))
    return np.minimum(rows, len(level) - 1)


def _bred(rng: np.random.Generator, space: Space, genes: Genes, parents: NDArray[np.intp]) -> Genes:
    """Some take a stretch of a neighbour's genes, and the others have one to three genes changed."""
    children, crossed = genes[parents], int(_CROSSED_SHARE * len(parents))
    mates = parents[:crossed] + rng.normal(0, 1 + _NEIGHBOURHOOD * len(genes), crossed).round().astype(int)
    ends = np.sort(rng.integers(len(space.genes) + 1, size=(2, crossed, 1), dtype=np.int8), axis=0)
    places = np.arange(len(space.genes), dtype=np.int8)
    np.copyto(children[:crossed], genes[mates.clip(0, len(genes) - 1)], where=(ends[0] <= places) & (places < ends[1]))
    rows = np.arange(crossed, len(parents))
    for share in (1, 0.7, 0.3):
        rows = rows[: int(share * (len(parents) - crossed))]
        changed = rng.integers(len(space.genes), size=len(rows))
        counts = space.counts[changed]
        children[rows, changed] = (children[rows, changed] + rng.integers(1, np.maximum(counts, 2))) % counts
    return space.canonical(children)


class _Seen:
    """The subnets that have been scored, by a random projection of their genes."""

    def __init__(self, space: Space, rng: np.random.Generator) -> None:
        self._projection = rng.integers(2**44, size=len(space.genes)).astype(float)  # Sums of these stay exact.
        self._marks = np.array([np.inf])

    def add(self, population: Genes) -> None:
        self._marks = np.sort(np.r_[self._marks, population @ self._projection])

    def unknown(self, population: Genes) -> NDArray[np.intp]:
        """The rows that are new, each subnet once."""
        marks, rows = np.unique(population @ self._projection, return_index=True)
        new: NDArray[np.intp] = rows[self._marks[np.searchsorted(self._marks, marks)] != marks]
        return new
