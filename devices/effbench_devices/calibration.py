"""From blocks measured alone to blocks as they cost inside a network.

Alone, a block pays for its call and for converting its input and output, and finds its weights in the cache. So each
measurement is corrected by a constant and by terms in its own cost and traits, fitted on whole networks.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from effbench_devices.tables import Check, Costs

_CHECKED_SHARE = 0.3
# Standard deviations, as shares of a network's cost: of its measurement, and of a term before any is seen.
_NOISE, _PRIOR = 0.02, 0.3
_LEAST_SHARE = 0.1  # Of a block's own measurement, which no correction may take away.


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
