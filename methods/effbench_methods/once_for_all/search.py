"""A run's search: scores sampled subnets, fits the accuracy models, and picks finalists from each device's front."""

from typing import Any

import numpy as np

from effbench_methods.interface import Guide, Target
from effbench_methods.once_for_all import learning, predictor_files
from effbench_methods.once_for_all.accuracy import Models, Samples
from effbench_methods.once_for_all.catalogue import catalogue_of
from effbench_methods.once_for_all.costs import Summed, macs
from effbench_methods.once_for_all.evolution import Front, evolve, scored
from effbench_methods.once_for_all.options import Search
from effbench_methods.once_for_all.scoring import Calibrator, Scorer
from effbench_methods.once_for_all.space import Space
from effbench_methods.once_for_all.supernet import Supernet
from effbench_methods.training import checkpoints

_SAVE_EVERY = 32
_PLOTTED_POINTS = 200


def finalists(supernet: Supernet, options: Search, guide: Guide) -> list[str]:
    calibrator = Calibrator(supernet, guide.trainer, options.calibration_images)
    space = calibrator.space
    targets = guide.targets(catalogue_of(space))
    samples = _samples(calibrator, checkpoints.weights_digest(supernet), options, guide)
    with guide.working("Searching") as advance:
        models = learning.fit(space, samples)
        fronts = []
        for target in targets:
            fronts.append(_front(models, _costs(space, target), options))
            advance(len(fronts), len(targets))
        by_macs = _front(models, [macs(space)], options) if options.max_macs else fronts[0]
    # A budget that nothing fits gets the smallest subnet.
    chosen = [
        by_macs[np.flatnonzero(by_macs.costs[:, 0] <= max(n, by_macs.costs[0, 0]))[-1:]] for n in options.max_macs
    ]
    guide.keep("predictor.safetensors", predictor_files.encoded(models))
    estimates_pct = {
        space.name_of(genes): top1_pct
        for front in (*(_evenly(front, options.finalists) for front in fronts), *chosen)
        for genes, top1_pct in zip(front.genes, front.top1_pct.tolist(), strict=True)
    }
    estimates_pct |= {name: models.predictor(space.genes_of(name)[None]).item() for name in options.subnets}
    guide.facts["once_for_all"] = {
        "accuracy_model": options.accuracy,
        "samples": len(samples.genes),
        "predictor_error_points": models.predictor_error_points,
        "table_error_points": models.table_error_points,
        "top1_pct": estimates_pct,
        "targets": {
            t.name: _facts(space, t, front, list(estimates_pct)) for t, front in zip(targets, fronts, strict=True)
        },
    }
    return list(estimates_pct)


def _samples(calibrator: Calibrator, weights: str, options: Search, guide: Guide) -> Samples:
    """Scores are kept beside the checkpoint, for other devices and for a run that is interrupted."""
    population = learning.to_score(calibrator.space, options.samples, guide.trainer.recipe.seed)
    path = guide.trainer.checkpoint.with_suffix(".scores.pt")
    inputs, kept = [weights, options.calibration_images, options.validation_images], checkpoints.read(path)
    scores: dict[str, float] = kept["scores"] if kept and kept["inputs"] == inputs else {}
    names = [calibrator.space.name_of(genes) for genes in population]
    if missing := [(name, genes) for name, genes in zip(names, population, strict=True) if name not in scores]:
        images, labels = guide.validation()
        rows = np.sort(np.random.default_rng(0).permutation(len(labels))[: options.validation_images])
        scorer = Scorer(calibrator, images[rows], labels[rows])
        with guide.working(f"Scoring {len(missing)} subnets") as advance:
            for done, (name, genes) in enumerate(missing, start=1):
                scores[name] = scorer.top1_pct(genes)
                if done % _SAVE_EVERY == 0 or done == len(missing):
                    checkpoints.write(path, {"inputs": inputs, "scores": scores})
                advance(done, len(missing))
    return Samples(population, np.array([scores[name] for name in names]))


def _costs(space: Space, target: Target) -> list[Summed]:
    return [Summed(space, cost.pieces, cost.offset) for cost in (target.latency_ms, target.energy_mj) if cost]


def _front(models: Models, costs: list[Summed], options: Search) -> Front:
    space = models.predictor.space
    if options.accuracy == "table" and models.samples:
        table = models.samples.interpolated(space)
        return scored(table.genes, table.top1_pct, costs).undominated()
    return evolve(space, models.predictor, costs, evaluations=options.evaluations)


def _evenly(front: Front, count: int) -> Front:
    """Equal ratios of latency apart, from the fastest to the most accurate. A single one is the latter."""
    levels = np.log(front.costs[:, 0])
    wanted = np.linspace(levels[front.top1_pct.argmax()], levels[0], count)
    return front[np.unique([np.where(levels <= level + 1e-9, front.top1_pct, -np.inf).argmax() for level in wanted])]


def _facts(space: Space, target: Target, front: Front, names: list[str]) -> dict[str, Any]:
    chosen = np.array([space.genes_of(name) for name in names])
    line = _evenly(front, _PLOTTED_POINTS)
    predicted = zip(("latency_ms", "energy_mj"), _costs(space, target), strict=False)
    return {
        "front": {"latency_ms": line.costs[:, 0].tolist(), "top1_pct": line.top1_pct.tolist()},
        **{quantity: dict(zip(names, cost(chosen).tolist(), strict=True)) for quantity, cost in predicted},
    }
