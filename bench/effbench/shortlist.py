"""Chooses, on validation images alone, which variants to build on and which proposals to train."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

from effbench_devices.statistics import Estimate, ratio

_NEAR_POINTS = 1.0  # A variant this close to the best one counts as keeping its accuracy.
_FINALIST_DROPS_POINTS = (1, 0, 2, 4, 8, 100)
_HEADROOM_POINTS = 1.0  # What further training may add to a parent's accuracy.
_TWIN_WITHIN = 1.08


@dataclass(frozen=True, slots=True, kw_only=True)
class Known:
    """A measured file."""

    network: str  # Shared by its other precisions.
    method: str
    precision: str
    speedup: Estimate
    val_top1_pct: float


@dataclass(frozen=True, slots=True)
class Prospect:
    """An untrained candidate under one condition, timed at the precision in which its parent is fastest."""

    parent: Known
    speedup: Estimate


def champions(conditions: Sequence[Sequence[Known]]) -> list[str]:
    """For each method, its fastest network of nearly its best accuracy."""
    found = []
    for files in conditions:
        for method in dict.fromkeys(file.method for file in files):
            own = [file for file in files if file.method == method]
            found.append(_fastest_above(own, max(file.val_top1_pct for file in own) - _NEAR_POINTS))
    return list(dict.fromkeys(found))


def finalists(conditions: Sequence[Sequence[Known]]) -> list[str]:
    """Networks of the front, the likeliest to ship first. Each condition's first file is the reference."""
    by_condition = [
        [_fastest_above(files, files[0].val_top1_pct - drop) for drop in _FINALIST_DROPS_POINTS] for files in conditions
    ]
    return list(dict.fromkeys(chain.from_iterable(zip_longest(*by_condition))))


def why_hopeless(prospect: Prospect, files: Sequence[Known]) -> str | None:
    """None if it can reach the front, given that it will be little more accurate than its parent."""
    if ratio(prospect.speedup, prospect.parent.speedup).low <= 1:
        return f"it is not clearly faster than {prospect.parent.network}"
    best_case_pct = prospect.parent.val_top1_pct + _HEADROOM_POINTS
    rivals = (file for file in files if file.val_top1_pct >= best_case_pct)
    rival = next((file for file in rivals if file.speedup.value >= prospect.speedup.high), None)
    return f"{rival.network} is as fast, and more accurate than it is likely to become" if rival else None


def spread(prospects: dict[str, Prospect], keep: int) -> list[str]:
    """At most `keep`, over the range of speeds. Of those as fast as each other, the one with the best parent stays."""
    kept: list[str] = []
    for name in sorted(prospects, key=lambda name: -prospects[name].parent.val_top1_pct):
        gaps = (prospects[name].speedup.value / prospects[other].speedup.value for other in kept)
        if not any(1 / _TWIN_WITHIN < gap < _TWIN_WITHIN for gap in gaps):
            kept.append(name)
    kept.sort(key=lambda name: prospects[name].speedup.value)
    return [kept[index] for index in np.unique(np.linspace(0, len(kept) - 1, min(keep, len(kept))).round().astype(int))]


def _fastest_above(files: Sequence[Known], floor_pct: float) -> str:
    return max((file for file in files if file.val_top1_pct >= floor_pct - 1e-9), key=lambda f: f.speedup.value).network
