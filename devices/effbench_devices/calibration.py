"""From blocks measured alone to blocks as they cost inside a network.

Alone, a block pays for its call and for converting its input and output, and finds its weights in the cache. So each
measurement is corrected by a constant and by terms in its own cost and traits, fitted on whole networks.
"""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from effbench_devices.statistics import Rounds
from effbench_devices.tables import Check, Costs

T = TypeVar("T")

_SWEEPS = 100
_CHECKED_SHARE = 0.3
# Standard deviations, as shares of a network's cost: of its measurement, and of a term before any is seen.
_NOISE, _PRIOR = 0.02, 0.3
_LEAST_SHARE = 0.1  # Of a block's own measurement, which no correction may take away.


def without_drift(workers: Sequence[tuple[Sequence[T], Rounds]]) -> dict[T, float]:
    """Each file's typical time, from workers that each ran some of the files: their names, and each one's rounds.

    A machine's speed changes by the second. So a time is taken as the file's own, times a factor for the round and one
    for the worker. Files meet other company in every pass, which ties the workers' factors together.
    """
    numbers = {name: number for number, name in enumerate(dict.fromkeys(n for names, _ in workers for n in names))}
    file = np.array([numbers[name] for names, _ in workers for name in names])
    worker = np.repeat(np.arange(len(workers)), [len(names) for names, _ in workers])
    logs = np.concatenate([_steadied(np.log(rounds)) for _, rounds in workers])
    drift = np.zeros(len(workers))
    for _ in range(_SWEEPS):
        own = np.bincount(file, logs - drift[worker]) / np.bincount(file)
        drift = np.bincount(worker, logs - own[file]) / np.bincount(worker)
    return dict(zip(numbers, np.exp(own + np.median(drift[worker])).tolist(), strict=True))


def _steadied(logs: np.ndarray) -> np.ndarray:
    """From a row of rounds for each file, a figure for each."""
    of_round = np.median(logs - np.median(logs, axis=1, keepdims=True), axis=0)
    steady: np.ndarray = np.median(logs - of_round, axis=1)
    return steady


def calibrated(
    alone: Mapping[str, float],
    traits: Mapping[str, Sequence[float]],
    networks: Mapping[str, Sequence[str]],
    measured: Mapping[str, float],
) -> Costs:
    """`networks` gives the keys of each one that is `measured`. The last three tenths are kept to check the result."""
    names = list(measured)
    fitted, checked = np.split(np.arange(len(names)), [len(names) - max(1, round(_CHECKED_SHARE * len(names)))])
    own = np.array(list(alone.values()))
    terms = np.array([[cost, 1, *traits[key]] for key, cost in alone.items()], float)
    counts = np.array([[networks[name].count(key) for key in alone] for name in names])
    totals = np.array(list(measured.values()))[fitted]
    design = np.c_[counts[fitted] @ terms, np.ones(len(fitted))] / totals[:, None]
    weights = _bayesian_fit(design, 1 - counts[fitted] @ own / totals)
    if weights[-1] < 0:  # A call cannot earn time, and a small network would be predicted to.
        weights = np.r_[_bayesian_fit(design[:, :-1], 1 - counts[fitted] @ own / totals), 0]
    corrected = np.maximum(own + terms @ weights[:-1], _LEAST_SHARE * own)
    checks = [Check(names[row], float(counts[row] @ corrected + weights[-1]), measured[names[row]]) for row in checked]
    return Costs(blocks=dict(zip(alone, corrected.tolist(), strict=True)), offset=float(weights[-1]), checks=checks)


def _bayesian_fit(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    scales = np.maximum(np.abs(design).mean(0), 1e-30)
    scaled = design / scales
    penalty = (_NOISE / _PRIOR) ** 2 * np.eye(len(scales))
    weights: np.ndarray = np.linalg.solve(scaled.T @ scaled + penalty, scaled.T @ targets) / scales
    return weights
