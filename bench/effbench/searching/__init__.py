"""`bench search`: the predicted front of a Once-for-All space, or its best subnet within limits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from effbench.errors import InputError
from effbench.folder import RunFolder
from effbench.quantities import Unit, amount
from effbench.searching.inputs import Sources, read_sources
from effbench.searching.rows import describe, rows_of
from effbench.table import Row, csv_text
from effbench_methods.once_for_all.evolution import EVALUATIONS, Front, evolve, scored

if TYPE_CHECKING:
    import pandas

_LIMITS: dict[str, tuple[str, Unit]] = {
    "latency_ms": ("--max-latency", "ms"),
    "energy_mj": ("--max-energy", "mJ"),
    "macs": ("--max-macs", "MACs"),
}
_MAX_EVALUATIONS = 2_000_000


@dataclass(frozen=True, slots=True)
class Found:
    rows: list[Row]  # Those of results.csv, from the cheapest. Empty if nothing fits.
    notes: list[str]  # How far the predictions can be trusted.
    problem: str | None = None  # Why nothing fits.

    @property
    def table(self) -> pandas.DataFrame:
        import pandas

        return pandas.DataFrame(self.rows)


def search(
    space: str,
    *,
    predictor: str | Path,
    table: str | Path | None = None,
    max_latency: str | float | None = None,
    max_energy: str | float | None = None,
    max_macs: str | float | None = None,
    sampled: bool = False,
    device: str | None = None,
    batch: int | None = None,
    threads: int | None = None,
    evaluations: int = EVALUATIONS,
    seed: int = 0,
    out: str | Path | None = None,
) -> Found:
    """The front over accuracy and the table's costs, or MACs without a table. With limits, the best that fits.

    `device`, `batch` and `threads` say what the table must be for. `out` is the folder for results.csv.
    """
    given = zip(_LIMITS, (max_latency, max_energy, max_macs), strict=True)
    limits = {name: amount(value, _LIMITS[name][1], _LIMITS[name][0]) for name, value in given if value is not None}
    if not (1 <= evaluations <= _MAX_EVALUATIONS and seed >= 0):
        raise InputError(f"--evaluations takes a number from 1 to {_MAX_EVALUATIONS:,}, and --seed one from 0 up.")
    folder = RunFolder(Path(out)) if out else None
    if folder and folder.has_run:
        raise InputError(f"{out} holds a run, whose measured results would be lost. Choose another --out.")
    sources = read_sources(space, Path(predictor), Path(table) if table else None, sampled, device, batch, threads)
    for name in limits.keys() - sources.costs.keys():
        cause = f"{table} has none. {sources.table.meter_problem or ''}" if sources.table else "Give a --table."
        raise InputError(f"{_LIMITS[name][0]} needs a table with {name.partition('_')[0]}. {cause}".strip())
    if problem := _impossible(sources, limits):
        return Found([], sources.notes, problem)
    front = _front(sources, limits, sampled, evaluations, seed)
    if not len(front):
        among = "in the sampled table fits" if sampled else "was found that meets all"
        return Found([], sources.notes, f"No subnet {among} the limits. {_cheapest(sources, next(iter(limits)))}")
    found = Found(rows_of(sources, front[front.top1_pct.argmax(0, keepdims=True)] if limits else front), sources.notes)
    if folder:
        with folder.claimed():
            folder.publish({"results.csv": csv_text(found.rows).encode()})
    return found


def _front(sources: Sources, limits: dict[str, float], sampled: bool, evaluations: int, seed: int) -> Front:
    names = list(limits) or [name for name in sources.costs if name != "macs" or sources.table is None]
    costs, space, samples = [sources.costs[name] for name in names], sources.space, sources.models.samples
    bounds = [limits.get(name, math.inf) * (1 + 1e-12) for name in names]
    if sampled and samples:
        entries = samples.interpolated(space)
        return scored(entries.genes, entries.top1_pct, costs).undominated().within(bounds)
    return evolve(space, sources.models.predictor, costs, bounds if limits else None, evaluations, seed)


def _impossible(sources: Sources, limits: dict[str, float]) -> str | None:
    for name, limit in limits.items():
        cost = sources.costs[name]
        if cost(cost.cheapest()[None]) > limit * (1 + 1e-12):
            return f"No subnet of {sources.space.name} fits {describe(name, limit)}. {_cheapest(sources, name)}"
    return None


def _cheapest(sources: Sources, name: str) -> str:
    cost = sources.costs[name]
    genes = cost.cheapest()
    return f"The cheapest, {sources.space.name_of(genes)}, takes {describe(name, cost(genes[None]).item())}."
