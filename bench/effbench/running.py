"""`bench run`: train, export, measure and report."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from effbench import cluster, ranks, starting, suites
from effbench.arguments import Measuring
from effbench.errors import InputError
from effbench.formats import formats_of
from effbench.progress import Progress
from effbench.quantities import amount
from effbench_devices.station import Station

if TYPE_CHECKING:
    from effbench.planning import Plan
    from effbench.results import Results
    from effbench_methods.training.team import Team

_MAX_REPEATS = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class Running:
    """What a run makes, beside the suite."""

    data: str | Path | None = None
    model: str | None = None
    weights: str | Path | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    resolution: int | Sequence[int] | None = None
    classes: str | Path | None = None  # A file that names the model's outputs.
    effort: str = "quick"
    epochs: int | None = None
    seed: int | None = None
    repeats: int = 1
    time_budget: str | float | None = None  # A number is in seconds.
    scheduler: str | None = None
    out: str | Path | None = None
    started_s: float = field(default_factory=time.monotonic, init=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.repeats, int) and 1 <= self.repeats <= _MAX_REPEATS):
            raise InputError(f"--repeats takes a whole number from 1 to {_MAX_REPEATS}.")
        if self.budget_s is not None and (self.scheduler or self.epochs is not None or not self.budget_s):
            raise InputError(
                "--time-budget takes a time above 0, and sets the epochs of one training after another. "
                "Leave out --epochs and --scheduler."
            )

    @property
    def budget_s(self) -> float | None:
        return None if self.time_budget is None else amount(self.time_budget, "s", "--time-budget")

    @property
    def overrides(self) -> dict[str, Any]:
        return {name: value for name in ("epochs", "seed") if (value := getattr(self, name)) is not None}


@overload
def run(suite: str | Path, *, dry_run: Literal[False] = False, quiet: bool = False, **options: Any) -> Results: ...
@overload
def run(suite: str | Path, *, dry_run: Literal[True], quiet: bool = False, **options: Any) -> Plan: ...
def run(suite: str | Path, *, dry_run: bool = False, quiet: bool = False, **options: Any) -> Results | Plan:
    """Make a suite's variants and measure them. What `out` already holds is reused. `dry_run` gives only the plan.

    The options are those of the command, and win over a suite file's: the fields of `Running` (data, model, weights,
    effort, out and so on) and of `Measuring` (device, host, batch, threads, fps, meter and so on).
    """
    options = suites.run_options(suite) | {name: value for name, value in options.items() if value is not None}
    own = {option.name for option in fields(Running)}
    what = Running(**{name: value for name, value in options.items() if name in own})
    how = Measuring(**{name: value for name, value in options.items() if name not in own})
    suites.resolve(suite, what.effort, what.overrides)
    starting.check(what.model, what.weights, what.mean, what.std)
    if find_spec("torch") is None:
        raise InputError("bench run needs PyTorch, which this environment lacks. Install torch.")
    progress = Progress(quiet)
    with ranks.leading() as team, how.stations(progress) as stations:
        return _run(suite, what, how, stations, team, progress, dry_run)


def _run(
    name: str | Path,
    what: Running,
    how: Measuring,
    stations: list[Station],
    team: Team | None,
    progress: Progress,
    dry_run: bool,
) -> Results | Plan:
    # Imported once the devices have answered, so that a wrong one is reported at once.
    from effbench.budget import Budget
    from effbench.campaign import Campaign
    from effbench.candidates import Task
    from effbench.folder import RunFolder
    from effbench.making import Maker
    from effbench.reports import draw
    from effbench.survey import Survey

    start = starting.find_start(
        what.data, what.model, what.weights, what.mean, what.std, what.resolution, progress, what.classes
    )
    facts = {
        "channel_multiple": max(station.channel_multiple for station in stations),
        "widest_weight_bits": 7 if any(station.int8_scheme == "u8s7" for station in stations) else 8,
    }
    suite = suites.resolve(name, what.effort, what.overrides, usual=start.training_defaults, facts=facts)
    if not (start.trained or all(candidate.recipe.epochs or candidate.after for candidate in suite.candidates)):
        raise InputError("Without --weights, 0 epochs would measure an untrained network. Give 1 or more.")
    if team and (what.scheduler or min(candidate.recipe.batch_size for candidate in suite.candidates) < 2 * team.size):
        raise InputError(f"Under torchrun, give no --scheduler, and a batch_size of {2 * team.size} or more.")
    task = Task(
        folder=RunFolder(Path(what.out or Path("results", suite.name))),
        start=start,
        formats=list(dict.fromkeys(form for station in stations for form in formats_of(station))),
        stations=stations,
        conditions=how.conditions(),
    )
    budget = Budget(what.budget_s / what.repeats, what.started_s) if what.budget_s else None
    with cluster.connected(what.scheduler) as workers:
        maker, survey = Maker(task, progress, workers, team), Survey(task, progress, how.remeasure)
        campaign = Campaign(suite, _title(suite, what, start), maker, survey, progress, budget, what.repeats)
        if dry_run:
            return campaign.plan(timed=True)
        with task.folder.claimed():
            if workers:
                workers.check(task.folder.path)
            manifest = campaign.run()
            settings = {
                "effbench": version("effbench"),
                "suite": {"name": suite.name, "candidates": campaign.candidates},
                "effort": what.effort,
                "repeats": what.repeats,
                "time_budget_s": what.budget_s,
                **start.settings,
                "devices": [station.device for station in stations],
                "conditions": how.conditions(),
            }
            task.folder.finish(manifest, settings)
            return draw([task.folder], task.folder)


def _title(suite: suites.Suite, what: Running, start: starting.Start) -> str:
    from effbench.wording import duration

    subject = f"{start.model} on {start.dataset.name}" if start.dataset else start.model
    length = f"within {duration(what.budget_s)}" if what.budget_s else f"{suite.candidates[0].recipe.epochs} epoch(s)"
    return f"{suite.name}: {subject} at {start.shape.width} x {start.shape.height} (effort {what.effort}, {length})"
