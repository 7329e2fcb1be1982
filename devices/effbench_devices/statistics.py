"""Estimates with 95% intervals, from raw timings and energy windows.

A worker process is the unit of evidence: a file's speed depends on where it landed in memory, so the rounds of one
worker agree with each other better than they agree with the truth.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import ArrayLike, NDArray

Rounds = Sequence[Sequence[float]]  # For each worker, a file's median time in each round.

_CALLS_FOR_P99 = 300  # Fewer would leave under three calls beyond it.


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    low: float
    high: float

    def scaled(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.low * factor, self.high * factor)

    def covers(self, value: float) -> bool:
        return self.low <= value <= self.high


def ratio(a: Estimate, b: Estimate) -> Estimate:
    """Of two estimates whose errors are independent and relative."""
    spread = math.exp(math.hypot(math.log(a.high / a.value), math.log(b.high / b.value)))
    return Estimate(1, 1 / spread, spread).scaled(a.value / b.value)


def round_medians(bursts: Sequence[Sequence[Sequence[int]]]) -> list[list[float]]:
    return [[median(burst) for burst in worker] for worker in bursts]


def geometric_mean(samples: ArrayLike) -> Estimate:
    """With Student's interval, taken on the logarithms."""
    from scipy.special import stdtrit

    logs = np.log(samples)
    half_width = stdtrit(len(logs) - 1, 0.975) * logs.std(ddof=1) / np.sqrt(len(logs))
    return Estimate(*np.exp(logs.mean() + np.array([0, -half_width, half_width])).tolist())


def typical_time(rounds: Rounds) -> Estimate:
    return geometric_mean([median(worker) for worker in rounds])


def speedup(rounds: Rounds, reference: Rounds) -> Estimate:
    """Reference time over this file's time, paired round by round."""
    return geometric_mean([np.median(np.divide(theirs, ours)) for ours, theirs in zip(rounds, reference, strict=True)])


def p99(times: NDArray[np.float64]) -> float | None:
    return float(np.percentile(times, 99)) if len(times) >= _CALLS_FOR_P99 else None
