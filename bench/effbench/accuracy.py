"""Accuracies and their differences, in percent, with 95% intervals."""

import math

import numpy as np
from numpy.typing import NDArray

from effbench_devices.statistics import Estimate

_Z = 1.959964


def top1(correct: NDArray[np.bool_]) -> Estimate:
    """With Wilson's score interval."""
    n = len(correct)
    p = int(np.count_nonzero(correct)) / n
    centre = (p + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half_width = _Z * math.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
    return Estimate(p, min(p, centre - half_width), max(p, centre + half_width)).scaled(100)


def difference(ours: NDArray[np.bool_], theirs: NDArray[np.bool_]) -> Estimate:
    """Ours less theirs on the same images, with the paired interval of Agresti and Min (2005)."""
    gained, lost, n = int(np.count_nonzero(ours > theirs)), int(np.count_nonzero(ours < theirs)), len(ours)
    centre = (gained - lost) / (n + 2)
    half_width = _Z * math.sqrt(gained + lost + 1 - (gained - lost) ** 2 / (n + 2)) / (n + 2)
    return Estimate((gained - lost) / n, centre - half_width, centre + half_width).scaled(100)
