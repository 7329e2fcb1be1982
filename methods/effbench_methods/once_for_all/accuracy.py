"""Two models of a subnet's accuracy: a predictor, and a table of sampled subnets."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from effbench_methods.once_for_all.costs import Values
from effbench_methods.once_for_all.space import RESOLUTION, Genes, Space

Floats = NDArray[np.float32]


@cache
def columns(space: Space) -> tuple[NDArray[np.intp], Genes]:
    """The gene and the value that each column of an encoding stands for. A depth shows in which blocks run."""
    implied = {gene.gate.gene for gene in space.genes} - {RESOLUTION}
    order = sorted(set(range(len(space.genes))) - implied, key=lambda i: ("kewdr".index(space.genes[i].letter), i))
    pairs = np.array([(gene, value) for gene in order for value in range(space.counts[gene])])
    return pairs[:, 0], pairs[:, 1].astype(np.int8)


def encode(space: Space, population: Genes) -> Floats:
    """One-hot kernels, then expansions, widths and the resolution. Blocks that do not run stay zero."""
    genes, values = columns(space)
    running = np.where(space.active(population), population, np.int8(-1))
    encoded: Floats = (running[:, genes] == values).astype(np.float32)
    return encoded


@dataclass(frozen=True, slots=True)
class Predictor:
    """Linear layers with ReLU between them, from an encoding to a fraction."""

    space: Space
    layers: list[tuple[Floats, Floats]]  # Weights and biases.

    def __call__(self, population: Genes) -> Values:
        """Top-1 in percent."""
        x = encode(self.space, population)
        for index, (weight, bias) in enumerate(self.layers):
            x = (np.maximum(x, 0, out=x) if index else x) @ weight.T
            x += bias
        top1_pct: Values = 100 * x[:, 0].astype(float)
        return top1_pct


@dataclass(frozen=True, slots=True)
class Samples:
    """Subnets and their measured accuracy."""

    genes: Genes
    top1_pct: Values

    def __getitem__(self, rows: NDArray[np.bool_]) -> "Samples":
        return Samples(self.genes[rows], self.top1_pct[rows])

    @property
    def architectures(self) -> NDArray[np.intp]:
        """A number that the rows of one architecture share."""
        return np.unique(self.genes[:, RESOLUTION + 1 :], axis=0, return_inverse=True)[1].ravel()

    def interpolated(self, space: Space) -> "Samples":
        """The sampled table: each architecture at every resolution, on a line between those that were measured."""
        numbers, genes, scores = self.architectures, [], []
        order = np.lexsort((self.genes[:, RESOLUTION], numbers))
        for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            genes.append(np.repeat(self.genes[rows[:1]], len(space.resolutions), axis=0))
            genes[-1][:, RESOLUTION] = range(len(space.resolutions))
            measured = np.take(space.resolutions, self.genes[rows, RESOLUTION])
            scores.append(np.interp(space.resolutions, measured, self.top1_pct[rows]))
        return Samples(np.concatenate(genes), np.concatenate(scores))


@dataclass(frozen=True, slots=True, kw_only=True)
class Models:
    """What is known of one trained supernet's accuracy. Errors are root mean squares, on samples that were held out."""

    predictor: Predictor
    predictor_error_points: float | None = None
    samples: Samples | None = None
    table_error_points: float | None = None
