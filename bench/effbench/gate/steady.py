"""Speed-ups that can be compared from one day to the next.

A virtual machine shares its cores with other tenants, and unlike files suffer unequally: an int8 file's speed-up can be
a sixth lower on a shared core than on a free one. A baseline therefore compares best calls, in the workers that were
hindered least.
"""

import math
from dataclasses import replace
from statistics import median

from effbench.gate.sequential import Decision, Goal
from effbench.gate.trials import Aim
from effbench_devices.measuring import Timing

_MOST_LEEWAY = 1.25
_HINDERED_BEYOND = 1.15


def speedups(timing: Timing) -> list[float]:
    return [theirs / ours for ours, theirs in _least_hindered(timing)]


def reference_ms(timing: Timing) -> float:
    return median(theirs for _, theirs in _least_hindered(timing)) / 1e6


def to_store(goal: Goal) -> Aim:
    return lambda timing: (goal, speedups(timing))


def to_compare(decision: Decision, stored_reference_ms: float) -> Aim:
    """A core may be shared throughout. The reference's own time then moves, and ratios may move as far."""

    def aim(timing: Timing) -> tuple[Goal, list[float]]:
        drift = math.log(reference_ms(timing) / stored_reference_ms) if timing.bursts_ns else 0
        return replace(decision, leeway=min(math.exp(abs(drift)), _MOST_LEEWAY)), speedups(timing)

    return aim


def _least_hindered(timing: Timing) -> list[tuple[int, int]]:
    """Our best call and the reference's. Workers are ranked by the product, which favours neither file."""
    best_ns = sorted(zip(timing.best_ns, timing.reference_best_ns, strict=True), key=math.prod)
    # The second sets the bar, so that one lucky worker cannot shut out the rest.
    return [pair for pair in best_ns if math.prod(pair) <= _HINDERED_BEYOND * math.prod(best_ns[:2][-1])]
