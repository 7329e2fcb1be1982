"""Which of a trained candidate's variants are made into files. A method that must search is given the run's costs."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from effbench import keys
from effbench_devices.errors import JobFailedError
from effbench_devices.files import sha256_of
from effbench_devices.station import Condition, Station
from effbench_devices.tables import CostTable
from effbench_devices.tabling import TABLING_CODE
from effbench_devices.worker.lock import machine_lock
from effbench_methods import registry
from effbench_methods.errors import VariantError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from torch import nn

    from effbench.candidates import Task
    from effbench.progress import Progress
    from effbench.suites import Candidate
    from effbench_methods.interface import Catalogue, Method, SearchingMethod, Target
    from effbench_methods.training.loop import Trainer

_TABLE_CODE = (*TABLING_CODE, registry.EXPORT_CODE, Path(__file__).with_name("tabulating") / "building.py")


def inputs(task: Task, candidate: Candidate) -> object:
    """What the choices depend on, beside the training. Found without torch, and None where nothing is searched."""
    if not _searches(candidate):
        return None
    return {
        "options": candidate.options.get("search"),
        "targets": {
            target_name(s.device.name, c): _table_inputs(s, c) for s, c in product(task.stations, task.conditions)
        },
        "code": keys.code_digest(Path(__file__)),
    }


def choose(
    task: Task, candidate: Candidate, method: Method, network: nn.Module, trainer: Trainer, progress: Progress
) -> tuple[list[str], dict[str, Any]]:
    """The choices, and facts about them for the report."""
    if not _searches(candidate):
        return list(method.choices(network)), {}
    guide = _Guide(task, candidate, progress, trainer)
    return list(cast("SearchingMethod", method).choices(network, guide)), guide.facts


def is_lost(task: Task, candidate: Candidate) -> bool:
    """Whether what its search left for `bench search` is gone, or has been replaced by another run's."""
    record = task.training_slot(candidate).read()
    kept = {
        task.folder.path / name: sha256 for name, sha256 in (record.facts if record else {}).get("kept", {}).items()
    }
    return not all(path.is_file() and sha256_of(path) == sha256 for path, sha256 in kept.items())


def target_name(device: str, condition: Condition) -> str:
    """A device under a condition, fit to be part of a file's name."""
    pace = f"-{condition.fps:g}fps" if condition.fps else ""
    return f"{re.sub(r'[^A-Za-z0-9_.-]+', '_', device)}-batch{condition.batch}-threads{condition.threads}{pace}"


def _searches(candidate: Candidate) -> bool:
    return (registry.method_code(candidate.method) / "search.py").is_file()


def _table_inputs(station: Station, condition: Condition) -> dict[str, Any]:
    return {
        "device": [station.device.name, station.identity],
        "meter": station.meter and [station.device.meter, station.meter["name"], station.meter["scope"]],
        "condition": [condition.batch, condition.threads, condition.fps],
        "code": keys.code_digest(*_TABLE_CODE),
    }


@dataclass(slots=True)
class _Guide:
    task: Task
    candidate: Candidate
    progress: Progress
    trainer: Trainer
    facts: dict[str, Any] = field(default_factory=dict)

    def targets(self, catalogue: Catalogue) -> list[Target]:
        from effbench.tabulating.building import measure
        from effbench_methods.interface import Cost, Target

        described = [catalogue.space, catalogue.images, {k: p.family for k, p in catalogue.pieces.items()}]
        contents, targets = keys.digest([*described, catalogue.examples]), []
        for station, condition in product(self.task.stations, self.task.conditions):
            slot = self.task.folder.slot(CostTable, catalogue=contents, **_table_inputs(station, condition))
            try:
                table = slot.read() or slot.write(measure(catalogue, station, condition, self.progress))
            except JobFailedError as error:  # The run's other candidates can do without it.
                raise VariantError(f"Its cost table could not be measured on {station.device.name}. {error}") from error
            name, latency, energy = target_name(station.device.name, condition), table.latency_ms, table.energy_mj
            self.keep(f"{name}.json", table.json)
            energy_mj = Cost(energy.blocks, energy.offset) if energy else None
            targets.append(Target(name=name, latency_ms=Cost(latency.blocks, latency.offset), energy_mj=energy_mj))
        return targets

    def validation(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        assert self.task.dataset
        spec = self.trainer.batches.spec
        return self.task.dataset.validation(self.task.shape._replace(height=spec.height, width=spec.width))

    @contextmanager
    def working(self, title: str) -> Iterator[Callable[[int, int], None]]:
        with (
            machine_lock(False, lambda: self.progress.status("waiting for another effbench run")) as give_way,
            self.progress.stage(title) as advance,
        ):

            def on_step(done: int, total: int) -> None:
                advance(done, total)
                give_way()

            yield on_step

    def keep(self, name: str, content: bytes) -> None:
        path = f"search/{self.candidate.name}-{name}"
        self.facts.setdefault("kept", {})[path] = hashlib.sha256(content).hexdigest()
        self.task.folder.publish({path: content})
