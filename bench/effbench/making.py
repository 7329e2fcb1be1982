"""Gets each candidate's files: from the run's folder where they are finished, else by training and exporting."""

from __future__ import annotations

import shutil
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from effbench import choosing, switching
from effbench.candidates import CandidateFile, Task
from effbench.errors import InputError
from effbench.folder import Slot
from effbench.planning import Work
from effbench.progress import Progress
from effbench.records import Failure, LeftOutRecord
from effbench.suites import REFERENCE, Candidate
from effbench_methods.errors import MethodError, VariantError

if TYPE_CHECKING:
    from effbench.cluster import Cluster
    from effbench.rehearsal import Rehearsal
    from effbench.workshop import Workshop
    from effbench_methods.training.team import Team

_SPARE_BYTES = 20_000_000  # For records and reports.


def orphaned(candidate: Candidate, left_out: Container[str]) -> str | None:
    """The reason to leave it out too, if it needs one that is."""
    return next((f"It builds on {other.name}." for other in candidate.needs if other.name in left_out), None)


class Maker:
    def __init__(self, task: Task, progress: Progress, cluster: Cluster | None, team: Team | None) -> None:
        self.task, self._progress, self._cluster, self._team = task, progress, cluster, team
        self.failures: list[Failure] = []
        self.left_out: dict[str, str] = {}  # The reasons, by candidate.
        self._files: dict[tuple[str, str], list[CandidateFile]] = {}
        self._failed: set[tuple[str, str]] = set()  # Trainings.

    @cached_property
    def workshop(self) -> Workshop:
        from effbench.workshop import Workshop  # Imports torch, which a repeated run never needs.

        return Workshop(self.task, self._progress, self._team)

    @cached_property
    def rehearsal(self) -> Rehearsal:
        from effbench.rehearsal import Rehearsal

        return Rehearsal(self.task, self._team.size if self._team else 1)

    def files(self, candidate: Candidate) -> list[CandidateFile]:
        """Those that have been made."""
        return self._files.get(self._key(candidate), [])

    def unfinished(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        wanted = []
        for candidate in candidates:
            if self._key(candidate) in self._files or candidate.name in self.left_out:
                continue
            if record := self._left_out_slot(candidate).read():
                self.left_out[candidate.name] = record.reason
            elif switching.is_lost(self.task, candidate) or choosing.is_lost(self.task, candidate):
                wanted.append(candidate)
            elif (files := self.task.finished_files(candidate)) is not None:
                self._files[self._key(candidate)] = files
            else:
                wanted.append(candidate)
        return wanted

    def forecast(
        self, candidates: Sequence[Candidate], *, timed: bool, on_parents: bool = False
    ) -> tuple[list[Work], dict[str, str]]:
        """Check the candidates before any of them trains. Gives the work, and why the others must be left out.

        `on_parents` tries them on the networks that they build on, which must be finished.
        """
        forecasts, reasons = [], dict[str, str]()
        for candidate in candidates:
            if self.rehearsal.lacks_images(candidate):
                reasons[candidate.name] = "It needs training images."
            elif self.rehearsal.lacks_device(candidate):
                reasons[candidate.name] = "Its files need ONNX Runtime, and the devices run PyTorch."
            elif reason := orphaned(candidate, self.left_out | reasons):
                reasons[candidate.name] = reason
            else:
                try:
                    if not on_parents:
                        self.rehearsal.check_choice(candidate)
                    lesson = (self.workshop if on_parents else self.rehearsal).lesson(candidate)
                    forecasts.append(self.rehearsal.work(candidate, lesson, timed))
                except MethodError as error:
                    if not candidate.optional:
                        raise
                    reasons[candidate.name] = str(error.__cause__ or error)
        return forecasts, reasons

    def require_space(self, forecasts: Sequence[Work]) -> None:
        needed_bytes, path = _SPARE_BYTES + sum(work.disk_bytes for work in forecasts), self.task.folder.path
        existing = next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())
        if needed_bytes > shutil.disk_usage(existing).free:
            raise InputError(f"The run needs {needed_bytes / 1e6:,.0f} MB in {path}. Free some space.")

    def remember_left_out(self, candidates: Sequence[Candidate]) -> None:
        """So that a repeated run need not import torch to find the same."""
        for candidate in candidates:
            if candidate.name in self.left_out:
                self._progress.say(f"Leaving out {candidate.name}. {self.left_out[candidate.name]}")
                self._left_out_slot(candidate).write(LeftOutRecord(reason=self.left_out[candidate.name]))

    def make(self, candidates: Sequence[Candidate], is_repeat: bool = False) -> None:
        if not (wanted := self.unfinished(candidates)):
            return
        self.workshop.prepare()
        remote = self._cluster.make(self.task, wanted, self._progress) if self._cluster else {}
        for candidate in wanted:
            if failed := [other.name for other in candidate.needs if self._key(other) in self._failed]:
                failures = [Failure(candidate.name, None, f"It builds on {failed[0]}, which failed.")]
            else:
                failures = remote[candidate.name] if candidate.name in remote else self.workshop.make(candidate)
            if is_repeat:
                failures = [replace(f, variant=f"{f.variant} with seed {candidate.recipe.seed}") for f in failures]
            for failure in failures:
                if failure.variant == REFERENCE:
                    raise VariantError(f"The reference could not be made. {failure.reason}")
            self.failures += failures
            if (files := self.task.files(candidate)) is None:
                self._failed.add(self._key(candidate))
            self._files[self._key(candidate)] = list(filter(self.task.is_finished, files or ()))

    def _key(self, candidate: Candidate) -> tuple[str, str]:
        return candidate.name, self.task.training_key(candidate)

    def _left_out_slot(self, candidate: Candidate) -> Slot[LeftOutRecord]:
        runtimes = [station.is_torch for station in self.task.stations]
        inputs = {"training": self.task.training_key(candidate), "candidate": candidate, "runtimes": runtimes}
        return self.task.folder.slot(LeftOutRecord, **inputs)
