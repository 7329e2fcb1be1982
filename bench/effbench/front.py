"""The Pareto front, and the variants that cannot be told apart from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from effbench import accuracy
from effbench_devices.statistics import ratio

if TYPE_CHECKING:
    from effbench.points import Point


def undominated(costs: Sequence[Sequence[float | None]]) -> list[bool]:
    """For each row, that no other is as low in every column and lower in one. A missing cost is the highest."""
    table = np.array([[math.inf if cost is None else cost for cost in row] for row in costs], float)
    return [not ((table <= row).all(axis=1) & (table < row).any(axis=1)).any() for row in table]


def mark(points: Sequence[Point]) -> None:
    """Set `on_front` and `tied_with`, on latency and on accuracy and energy where they were measured."""
    costs = [
        (p.latency_ms.value, p.energy_mj.value if p.energy_mj else None, -p.top1_pct.value if p.top1_pct else None)
        for p in points
    ]
    for point, on_front in zip(points, undominated(costs), strict=True):
        point.on_front = on_front
    front = [point for point in points if point.on_front]
    for point in points:
        point.tied_with = [other.variant for other in front if other is not point and _alike(point, other)]


def _alike(a: Point, b: Point) -> bool:
    if (a.energy_mj is None) != (b.energy_mj is None) or (a.accuracy is None) != (b.accuracy is None):
        return False
    if not ratio(a.speedup, b.speedup).covers(1):
        return False
    if a.energy_mj and b.energy_mj and not ratio(a.energy_mj, b.energy_mj).covers(1):
        return False
    if a.accuracy and b.accuracy:
        return accuracy.difference(a.accuracy.test.correct, b.accuracy.test.correct).covers(0)
    return True
