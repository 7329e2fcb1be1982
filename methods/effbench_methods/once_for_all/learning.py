"""Fits the accuracy models to scored subnets, and finds their errors on subnets that they have not seen."""

from itertools import pairwise

import numpy as np
import torch
from scipy.optimize import nnls
from torch import nn

from effbench_methods.once_for_all.accuracy import Floats, Models, Predictor, Samples, columns, encode
from effbench_methods.once_for_all.costs import Values
from effbench_methods.once_for_all.space import RESOLUTION, Genes, Space
from effbench_methods.training.loop import seeded

_FOLDS = 5
_PENALTIES = (0.1, 1.0, 3.0, 10.0, 30.0)
_SAMPLES_FOR_LAYERS = 1000  # Fewer would teach hidden layers only the noise.
_HIDDEN, _STEPS, _BATCH = 400, 600, 500


def to_score(space: Space, count: int, seed: int) -> Genes:
    """Architectures at every other resolution and at one of the rest, which checks the interpolation."""
    indices = np.arange(len(space.resolutions))
    is_anchor = (indices % 2 == 0) | (indices == indices[-1])
    rows = []
    for number, genes in enumerate(space.spread(np.random.default_rng(seed), count)):
        for index in (*indices[is_anchor], *np.roll(indices[~is_anchor], number)[:1]):
            rows.append([index, *genes[RESOLUTION + 1 :]])
    return np.unique(np.array(rows, np.int8), axis=0)  # In order of resolution.


def fit(space: Space, samples: Samples) -> Models:
    """A fifth of the architectures is held out, and has no part in choosing the predictor's form either."""
    numbers = samples.architectures
    held_out = np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % _FOLDS == 0
    error = _root_mean_square(_predictor(space, samples[~held_out])(samples.genes[held_out]), samples[held_out])
    return Models(
        predictor=_predictor(space, samples),
        predictor_error_points=error,
        samples=samples,
        table_error_points=_interpolation_error(space, samples),
    )


def _interpolation_error(space: Space, samples: Samples) -> float | None:
    index = samples.genes[:, RESOLUTION]
    between = (index % 2 == 1) & (index < space.largest[RESOLUTION])
    if not between.any():
        return None
    table = samples[~between].interpolated(space)
    looked_up = dict(zip(map(bytes, table.genes), table.top1_pct, strict=True))
    return _root_mean_square(np.array([looked_up[bytes(genes)] for genes in samples.genes[between]]), samples[between])


def _predictor(space: Space, samples: Samples) -> Predictor:
    """A linear model, or the paper's network where there are samples enough and it does better."""
    fold = samples.architectures % _FOLDS

    def error(penalty: float | None, folds: int) -> float:
        trials = ((_trained(space, samples[fold != k], penalty), samples[fold == k]) for k in np.unique(fold)[:folds])
        return sum(_root_mean_square(predictor(rest.genes), rest) for predictor, rest in trials)

    best: float | None = min(_PENALTIES, key=lambda penalty: error(penalty, _FOLDS))
    if len(fold) >= _SAMPLES_FOR_LAYERS and error(None, 1) < error(best, 1):
        best = None
    return _trained(space, samples, best)


def _trained(space: Space, samples: Samples, penalty: float | None) -> Predictor:
    """Linear with that penalty, or without one the network."""
    encoded, fractions = encode(space, samples.genes), samples.top1_pct / 100
    if penalty is not None:
        weights, bias = _rising(space, encoded, fractions, penalty)
        return Predictor(space, [(weights[None].astype(np.float32), np.array([bias], np.float32))])
    mean, spread = float(fractions.mean()), float(fractions.std()) + 1e-9
    inputs, targets = torch.from_numpy(encoded), torch.from_numpy((fractions - mean) / spread).float()
    with seeded(0):
        widths = (encoded.shape[1], _HIDDEN, _HIDDEN, _HIDDEN, 1)
        layers = [nn.Linear(before, after) for before, after in pairwise(widths)]
        network = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))[:-1]
        optimiser = torch.optim.Adam(network.parameters(), 1e-3, weight_decay=1e-4)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
        for rows in torch.randint(len(inputs), (_STEPS, _BATCH)):
            optimiser.zero_grad()
            (network(inputs[rows])[:, 0] - targets[rows]).square().mean().backward()
            optimiser.step()
            schedule.step()
    *hidden, (weight, offset) = ((layer.weight.detach().numpy(), layer.bias.detach().numpy()) for layer in layers)
    return Predictor(space, [*hidden, (weight * spread, offset * spread + mean)])


def _rising(space: Space, encoded: Floats, targets: Values, penalty: float) -> tuple[Values, float]:
    """A ridge regression in which no step up in a block's size costs accuracy. Resolutions are left free.

    A search collects every weight that noise has made look good, and would promise points that no subnet has.
    """
    genes, values = columns(space)
    steps = ((genes[:, None] == genes) & (values[:, None] >= values)).astype(float)
    steps = np.c_[steps, -steps[:, genes == RESOLUTION]]
    features = encoded @ steps
    system = np.r_[features - features.mean(0), np.sqrt(penalty) * np.eye(steps.shape[1])]
    weights = steps @ nnls(system, np.r_[targets - targets.mean(), np.zeros(steps.shape[1])])[0]
    return weights, float(targets.mean() - encoded.mean(0) @ weights)


def _root_mean_square(predicted_pct: Values, samples: Samples) -> float:
    return float(np.sqrt(np.mean(np.square(predicted_pct - samples.top1_pct))))
