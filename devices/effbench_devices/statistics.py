"""Estimates with 95% intervals, from raw timings and energy windows.

A worker process is the unit of evidence: a file's speed depends on where it landed in memory, so the rounds of one
worker agree with each other better than they agree with the truth.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import median

import numpy as np
from numpy.typing import ArrayLike, NDArray

Rounds = Sequence[Sequence[float]]  # For each worker, a file's median time in each round.

_WIDEST_LOG = 30  # Two samples at a strict level would overflow.
CALLS_FOR_P99 = 300  # Fewer would leave under three calls beyond it.


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    low: float
    high: float

    @property
    def relative_error(self) -> float:
        return self.high / self.value - 1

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


def padded(rows: Sequence[Sequence[float]]) -> NDArray[np.float64]:
    """Rows of any lengths as one table, filled up with NaN."""
    sizes = np.fromiter(map(len, rows), int, len(rows))
    return _laid_out(np.fromiter(chain.from_iterable(rows), float, sizes.sum()), sizes)


def row_medians(table: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of a padded table. NumPy's own nanmedian takes ten times as long."""
    ordered, rows, counts = np.sort(table), np.arange(len(table)), (~np.isnan(table)).sum(axis=1)
    return np.asarray((ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2)


class Calls:
    """One file's timed calls as arrays, since a report may read thousands of files."""

    def __init__(self, bursts_ns: Sequence[Sequence[Sequence[int]]]) -> None:
        bursts, round_counts = padded(list(chain.from_iterable(bursts_ns))), np.array([len(w) for w in bursts_ns])
        self.times_ns = bursts[~np.isnan(bursts)]
        self.rounds_ns = _laid_out(row_medians(bursts), round_counts)  # A padded row of medians for each worker.
        self.best_ns = np.fmin.reduce(_laid_out(np.fmin.reduce(bursts, axis=1), round_counts), axis=1)

    @property
    def typical_ns(self) -> Estimate:
        return geometric_mean(row_medians(self.rounds_ns))


def _laid_out(values: NDArray[np.float64], sizes: NDArray[np.int64]) -> NDArray[np.float64]:
    table = np.full((len(sizes), sizes.max()), np.nan)
    table[np.arange(table.shape[1]) < sizes[:, None]] = values
    return table


def geometric_mean(samples: ArrayLike, error: float = 0.05, trimmed: bool = False) -> Estimate:
    """With Student's interval, taken on the logarithms, which misses the truth with the chance `error`.

    `trimmed` leaves out the lowest and the highest sixth, and takes the spread of the winsorised samples (Yuen).
    """
    from scipy.special import stdtrit

    logs = np.sort(np.log(samples))
    cut = len(logs) // 6 if trimmed else 0
    kept = logs[cut : len(logs) - cut]
    variance = logs.clip(kept[0], kept[-1]).var() * len(logs) / (len(kept) * (len(kept) - 1))
    half_width = min(stdtrit(len(kept) - 1, 1 - error / 2) * np.sqrt(variance), _WIDEST_LOG)
    return Estimate(*np.exp(kept.mean() + np.array([0, -half_width, half_width])).tolist())


def typical_time(rounds: Rounds) -> Estimate:
    return geometric_mean(row_medians(padded(rounds)))


def speedup(rounds: Rounds, reference: Rounds) -> Estimate:
    """Reference time over this file's time, paired round by round."""
    return geometric_mean(worker_speedups(rounds, reference))


def worker_speedups(rounds: Rounds, reference: Rounds) -> list[float]:
    return [float(ratio) for ratio in row_medians(padded(reference) / padded(rounds))]


def p99_interval(times: ArrayLike, error: float = 0.05) -> Estimate:
    """Its ends are two of the calls, whatever their distribution. With too few, the upper one is infinite."""
    from scipy.special import bdtr

    ordered = np.sort(times)
    # How many calls lie under the true p99 is binomial.
    n = len(ordered)
    first = max(0, int(0.99 * n - math.sqrt(n) - 10))  # Ten standard deviations down, where its chance is nil.
    low, high = first + np.searchsorted(bdtr(np.arange(first, n + 1), n, 0.99), [error / 2, 1 - error / 2])
    ends = np.concatenate([[0], ordered, [math.inf]])
    return Estimate(float(np.interp(0.99 * (n - 1), np.arange(n), ordered)), float(ends[low]), float(ends[high + 1]))
