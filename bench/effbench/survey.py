"""Measures a run's files on all of its devices: here one after the other, then all boards at once."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import NamedTuple

from effbench import switching
from effbench.candidates import CandidateFile, Task
from effbench.formats import suits
from effbench.progress import Progress
from effbench.records import Failure, Sheet
from effbench.suites import Candidate
from effbench.sweep import Subject, Sweep
from effbench_devices.files import HashedFile
from effbench_devices.station import Condition, Station


class Place(NamedTuple):
    station: Station
    condition: Condition


class Survey:
    def __init__(self, task: Task, progress: Progress, remeasure: bool) -> None:
        self._task, self._progress, self._silent = task, progress, _Silent()
        self._boards = [station for station in task.stations if station.device.ssh]
        self._boards = self._boards if len(self._boards) > 1 else []
        self._sweeps = {
            station: Sweep(
                task.folder, task.dataset, self._silent if station in self._boards else progress, remeasure=remeasure
            )
            for station in task.stations
        }
        self._subjects: dict[Station, list[Subject]] = {}

    @property
    def failures(self) -> list[Failure]:
        return [failure for sweep in self._sweeps.values() for failure in sweep.failures]

    def reference(self, station: Station) -> HashedFile:
        return self._subjects[station][0].file

    def measure(self, files: Sequence[CandidateFile]) -> dict[Place, Sheet]:
        """Only what has no record yet is measured. The reference's files come first."""
        for station, sweep in self._sweeps.items():
            sweep.clear()
            self._subjects[station] = self._subjects_of(files, station)
            if station not in self._boards:
                self._measure(station)
        if self._boards:
            self._measure_boards()
        sheets = {
            Place(station, sheet.setting.condition): sheet
            for station, sweep in self._sweeps.items()
            for sheet in sweep.sheets
        }
        if not sheets:
            next(iter(self._sweeps.values())).require_results()
        return sheets

    def score(self, files: Sequence[CandidateFile], station: Station) -> dict[str, str]:
        """The names of their accuracy records, by variant."""
        scores = self._sweeps[station].score(station, self._subjects_of(files, station))
        return {subject.variant: name for subject, name in scores.items()}

    def switching_notes(self, candidates: Sequence[Candidate]) -> list[str]:
        return switching.notes(self._task, candidates, self._sweeps, self._progress)

    def _subjects_of(self, files: Sequence[CandidateFile], station: Station) -> list[Subject]:
        return [Subject.of(file.slot, self._task.shape) for file in files if suits(file.form, station)]

    def _measure(self, station: Station) -> None:
        self._sweeps[station].measure(station, self._subjects[station], self._task.conditions)

    def _measure_boards(self) -> None:
        with self._progress.stage(f"Measuring on {len(self._boards)} boards") as advance:
            for station in self._boards:  # In turn, since boards of one kind share their accuracies.
                self._sweeps[station].score(station, self._subjects[station])
            with ThreadPoolExecutor(len(self._boards)) as pool:
                try:
                    for done, future in enumerate(as_completed(pool.submit(self._measure, b) for b in self._boards), 1):
                        future.result()
                        advance(done, len(self._boards))
                except BaseException:
                    self._silent.stopped.set()
                    raise


class _Silent(Progress):
    """For threads, which cannot share a bar, and which Ctrl-C does not reach."""

    def __init__(self) -> None:
        super().__init__(quiet=True)
        self.stopped = threading.Event()

    @contextmanager
    def stage(self, title: str) -> Iterator[Callable[[int, int], None]]:
        def advance(done: int, total: int) -> None:
            if self.stopped.is_set():
                raise KeyboardInterrupt

        advance(0, 1)
        yield advance
