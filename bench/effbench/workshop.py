"""The part of a run that needs torch: trains candidates and exports their variants."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import filelock

from effbench import choosing, switching
from effbench.candidates import Task
from effbench.exporting import Export
from effbench.fitting import Fitted, Lesson, explaining_memory, method_of
from effbench.materials import Materials
from effbench.progress import Progress
from effbench.records import Failure, TrainingRecord
from effbench.suites import REFERENCE, Candidate
from effbench_devices.errors import DeviceError
from effbench_devices.worker.lock import machine_lock
from effbench_methods.errors import MethodError, VariantError
from effbench_methods.interface import Variant
from effbench_methods.plain import FileFormat
from effbench_methods.training.checkpoints import weights_digest
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.team import Team

_KEPT_SOURCES = 8
_SKETCH_IMAGES = 128


class Workshop:
    def __init__(self, task: Task, progress: Progress, team: Team | None = None) -> None:
        self._task, self._progress, self._team = task, progress, team
        self._sources: dict[tuple[str, str], Variant] = {}

    @cached_property
    def _materials(self) -> Materials:
        materials = Materials(self._task.start)
        materials.read_images(self._progress)
        return materials

    def prepare(self) -> None:
        """Read the images now, so that a bad one stops the run before any training."""
        _ = self._materials

    def make(self, candidate: Candidate, export: bool = True) -> list[Failure]:
        """Train the candidate, write its files and records, and say which of them failed."""
        try:
            # A rank that runs out of memory leaves the others in the middle of a step, so all must end.
            with self._alone(candidate), nullcontext() if self._team else explaining_memory():
                fitted = self._fit(candidate)
                return self._finish(candidate, fitted) if export else []
        except (VariantError, MethodError, DeviceError) as error:  # The last from the timings of a search.
            return [Failure(candidate.name, None, str(error))]

    def lesson(self, candidate: Candidate) -> Lesson:
        """Trains what the candidate builds on, unless that is finished."""
        after, teacher = candidate.after, candidate.teacher
        return Lesson(
            method=method_of(candidate),
            recipe=candidate.recipe,
            source=self._source(after, candidate.choice) if after else self._materials.network(candidate.recipe),
            teacher=self._source(teacher, "").network if teacher else None,
            checkpoint=self._task.checkpoint(candidate),
        )

    def sketch(self, candidate: Candidate) -> Callable[[FileFormat], bytes]:
        """Files of its last and cheapest variant, untrained. They take as long to run as trained ones."""
        untrained = replace(candidate, teacher=None).trained(epochs=0, max_images=_SKETCH_IMAGES, batch_size=32)
        lesson = self.lesson(untrained)
        with tempfile.TemporaryDirectory() as scratch, self._computing():
            fitted = replace(lesson, checkpoint=Path(scratch, "sketch.pt")).fit(self._materials.batches)
            choice = fitted.method.choices(fitted.network)[-1]
            return Export(candidate, choice, fitted, self._task.start, self._materials).exporter.file

    def _fit(self, candidate: Candidate) -> Fitted:
        """Train the candidate, or load its finished training."""
        lesson, materials = self.lesson(candidate), self._materials
        is_new = self._task.training_slot(candidate).read() is None or not self._task.has_checkpoint(candidate)
        team = self._team if is_new and getattr(lesson.method, "needs_images", True) else None
        title = f"Training {candidate.name} ({Hardware.best(lesson.recipe.bfloat16)})"
        with (
            self._computing() as give_way,
            self._progress.stage(title if is_new else f"Loading {candidate.name}") as advance,
        ):

            def on_step(done: int, total: int) -> None:
                advance(done, total)
                give_way()

            if team:
                team.shared((self._task.start, lesson))
            return lesson.fit(materials.batches, on_step=on_step, team=team)

    def _source(self, parent: Candidate, choice: str) -> Variant:
        if (key := (self._task.training_key(parent), choice)) not in self._sources:
            fitted = self._fit(parent)
            with self._computing():
                self._keep(key, fitted.variant(choice))
        return self._sources[key]

    def _keep(self, key: tuple[str, str], variant: Variant) -> None:
        if len(self._sources) == _KEPT_SOURCES:
            del self._sources[list(self._sources)[1]]  # The first is the reference, which most candidates need.
        self._sources[key] = variant

    def _finish(self, candidate: Candidate, fitted: Fitted) -> list[Failure]:
        task, slot, weights = self._task, self._task.training_slot(candidate), weights_digest(fitted.network)
        if (record := slot.read()) is None or record.weights != weights or choosing.is_lost(task, candidate):
            choices = list(candidate.choices or ())
            facts: dict[str, Any] = {}
            if not choices:  # Outside the machine's lock, for which a search's timings would wait.
                choices, facts = choosing.choose(
                    task, candidate, fitted.method, fitted.network, fitted.trainer, self._progress
                )
            record = TrainingRecord(
                choices=choices,
                weights=weights,
                precision=getattr(fitted.method, "precision", None),
                hardware=str(fitted.trainer.hardware) + (f", {self._team.size} ranks" if self._team else ""),
                history=fitted.trainer.history,
                facts=facts,
            )
            slot.write(record)
        failures = []
        missing = [file for file in task.files(candidate) or () if not task.is_finished(file)]
        with self._computing() as give_way, self._progress.stage(f"Exporting {candidate.name}") as advance:
            failures += switching.write(task, candidate, fitted, self._materials)
            for choice, files in groupby(missing, lambda file: file.choice):
                export = Export(candidate, choice, fitted, task.start, self._materials)
                if candidate.name == REFERENCE:
                    self._keep((task.training_key(candidate), choice), export.variant)
                for file in files:
                    try:
                        export.save(file)
                    except VariantError as error:
                        failures.append(Failure(export.name(file.form), None, str(error)))
                    advance(missing.index(file) + 1, len(missing))
                give_way()
        return failures

    def _computing(self) -> AbstractContextManager[Callable[[], None]]:
        return machine_lock(False, lambda: self._progress.status("waiting for another effbench run"))

    @contextmanager
    def _alone(self, candidate: Candidate) -> Iterator[None]:
        """A cluster's worker may still be at this training for a run that was killed."""
        path = self._task.checkpoint(candidate).with_suffix(".lock")
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path):
            yield
