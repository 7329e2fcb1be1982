"""The Pareto front, and the variants that cannot be told apart from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from effbench import accuracy
from effbench_devices.statistics import ratio

if TYPE_CHECKING:
    from effbench.points import Point


def undominated(costs: Sequence[Sequence[float | None]]) -> list[bool]:
    """For each row, that no other is as low in every column and lower in one. A missing cost is the highest."""
    table = np.array([[math.inf if cost is None else cost for cost in row] for row in costs], float)
    kept = np.zeros(len(table), bool)
    # In this order, the first row that is left has no better one, so the work grows with the front and not the table.
    left = np.lexsort(table.T) if len(table) else np.array([], int)
    while len(left):
        rows = table[left]
        kept[left[(rows == rows[0]).all(axis=1)]] = True
        kept[left[0]] = True
        left = left[(rows < rows[0]).any(axis=1)]
    return [bool(value) for value in kept]


def mark(points: Sequence[Point]) -> None:
    """Set `on_front` and `tied_with`, on latency and on accuracy and energy where they were measured."""
    costs = [
        (p.latency_ms.value, p.energy_mj.value if p.energy_mj else None, -p.top1_pct.value if p.top1_pct else None)
        for p in points
    ]
    for point, on_front in zip(points, undominated(costs), strict=True):
        point.on_front, point.tied_with = on_front, []
    correct = cache(lambda point: point.accuracy.test.correct)
    centres, highs = np.log([(point.speedup.value, point.speedup.high) for point in points]).T
    for index, other in enumerate(points):
        if not other.on_front:
            continue
        # Speeds whose intervals do not even touch differ, which spares nearly all of the pairs.
        near = np.abs(centres - centres[index]) <= highs - centres + highs[index] - centres[index] + 1e-12
        for point in (points[place] for place in np.flatnonzero(near).tolist() if place != index):
            if _costs_alike(point, other) and (
                not point.accuracy or accuracy.difference(correct(point), correct(other)).covers(0)
            ):
                point.tied_with.append(other.variant)


def _costs_alike(a: Point, b: Point) -> bool:
    if (a.energy_mj is None) != (b.energy_mj is None) or (a.accuracy is None) != (b.accuracy is None):
        return False
    if a.energy_mj and b.energy_mj and not ratio(a.energy_mj, b.energy_mj).covers(1):
        return False
    return ratio(a.speedup, b.speedup).covers(1)
