"""Measures files on devices under each condition, doing only what the folder has no record of."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import msgspec

from effbench import keys
from effbench.data.dataset import Dataset
from effbench.data.source import Shape
from effbench.errors import InputError
from effbench.folder import RunFolder, Slot
from effbench.progress import Progress
from effbench.records import ClassesRecord, EnergyRecord, Entry, Failure, FileRecord, Setting, Sheet
from effbench.scoring import Scorer
from effbench_devices import device as devices
from effbench_devices.errors import DeviceError, JobFailedError
from effbench_devices.files import HashedFile
from effbench_devices.measuring import MEASURING_CODE, Timing, time_files
from effbench_devices.station import Condition, Station, connect

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Subject:
    """A file to measure."""

    record_name: str
    variant: str
    file: HashedFile
    shape: Shape
    preprocessing_inside: bool = False  # An effbench file, to which --scale, --mean and --std do not apply.
    untrained: bool = False  # An architecture alone, whose accuracy would mean nothing.

    @classmethod
    def of(cls, slot: Slot[FileRecord], shape: Shape) -> "Subject":
        record = slot.folder.record(FileRecord, slot.name)
        own_shape = Shape(*record.resolution, shape.channels) if record.resolution else shape
        return cls(
            slot.name,
            record.variant,
            slot.folder.hashed(record),
            own_shape,
            untrained=record.facts.get("untrained", False),
        )


# Gives further records of one file under one condition, as fields of its Entry.
Extras = Callable[[Station, Condition, Subject], dict[str, str]]


class Sweep:
    def __init__(
        self,
        folder: RunFolder,
        dataset: Dataset | None,
        progress: Progress,
        *,
        remeasure: bool,
        preprocessing: dict[str, Any] | None = None,
    ) -> None:
        self.sheets: list[Sheet] = []
        self.failures: list[Failure] = []
        self._folder, self._dataset, self._progress = folder, dataset, progress
        self._remeasure, self._preprocessing = remeasure, preprocessing
        self._taken: set[str] = set()  # Measurements made in this run.

    def measure(
        self,
        station: Station,
        subjects: Sequence[Subject],
        conditions: Sequence[Condition],
        extras: Extras = lambda *_: {},
    ) -> None:
        """Add a sheet for each condition. The first subject is the reference."""
        accuracies = self.score(station, subjects)
        for condition in conditions:
            timings = {subject: self._timing_slot(station, condition, subject, subjects[0]) for subject in subjects}
            with self._surviving(station, subjects[0].variant, DeviceError):
                self._time(station, condition, timings)
            timed = [subject for subject in subjects if not self.is_wanted(timings[subject])]
            if subjects[0] not in timed:
                continue
            energies: dict[Subject | None, str] = {}
            more: dict[Subject, dict[str, Any]] = {}
            with self._surviving(station, "energy", DeviceError):
                self._meter(station, condition, timed, energies)
            for subject in timed:
                with self._surviving(station, subject.variant, DeviceError):
                    more[subject] = extras(station, condition, subject)
            entries = [
                Entry(
                    file=subject.record_name,
                    timing=timings[subject].name,
                    accuracy=accuracies.get(subject),
                    energy=energies.get(subject),
                    **more.get(subject, {}),
                )
                for subject in timed
            ]
            setting = self._setting(station, condition, subjects[0])
            self.sheets.append(
                Sheet(setting=setting, entries=entries, idle=energies.get(None), classes=self._classes())
            )

    def score(self, station: Station, subjects: Sequence[Subject]) -> dict[Subject, str]:
        """The names of their accuracy records."""
        accuracies: dict[Subject, str] = {}
        with self._surviving(station, "accuracy", DeviceError):
            station.refresh()
            self._score(station, subjects, accuracies)
        return accuracies

    def clear(self) -> None:
        """Start the sheets afresh. What this run has measured is not measured again."""
        self.sheets, self.failures = [], []

    def require_results(self) -> None:
        if not self.sheets:
            raise InputError(f"The reference could not be measured. {self.failures[-1]}")

    def cost_slot(self, kind: type[T], station: Station, condition: Condition, **inputs: object) -> Slot[T]:
        """The place of a measurement on that device under that condition."""
        code = keys.code_digest(*MEASURING_CODE)
        return self._folder.slot(kind, device=station.identity, condition=condition, code=code, **inputs)

    def is_wanted(self, slot: Slot[Any]) -> bool:
        return slot.name not in self._taken and (self._remeasure or slot.read() is None)

    def store(self, slot: Slot[T], record: T) -> None:
        slot.write(record)
        self._taken.add(slot.name)

    def _score(self, station: Station, subjects: Sequence[Subject], accuracies: dict[Subject, str]) -> None:
        if self._dataset is None:
            return
        subjects = [subject for subject in subjects if not subject.untrained]
        with ExitStack() as stack, self._progress.stage(f"Scoring on {station.device.name}") as advance:
            host = cache(lambda: stack.enter_context(connect(devices.find("cpu"), self._progress.status)))
            scorer = Scorer(self._folder, self._dataset, host)
            for done, subject in enumerate(subjects, start=1):
                with self._surviving(station, subject.variant):
                    preprocessing = None if subject.preprocessing_inside else self._preprocessing
                    accuracies[subject] = scorer.score(station, subject.file, subject.shape, preprocessing)
                advance(done, len(subjects))

    def _timing_slot(
        self, station: Station, condition: Condition, subject: Subject, reference: Subject
    ) -> Slot[Timing]:
        # The name keeps a copy of the reference from taking the reference's own timings.
        files = {"variant": subject.variant, "file": subject.file.sha256, "reference": reference.file.sha256}
        return self.cost_slot(Timing, station, condition, **files)

    def _time(self, station: Station, condition: Condition, slots: dict[Subject, Slot[Timing]]) -> None:
        reference = next(iter(slots))
        wanted = [subject for subject, slot in slots.items() if self.is_wanted(slot)]
        if not wanted:
            if not self._taken:
                self._progress.say(f"Reusing the timings on {station.device.name}; --remeasure takes new ones.")
            return
        subjects = list(dict.fromkeys([reference, *wanted]))
        with self._progress.stage(f"Timing {len(subjects)} file(s) on {station.device.name}") as advance:
            for index, outcome in time_files(station, [subject.file for subject in subjects], condition, advance):
                if isinstance(outcome, JobFailedError):
                    self._fail(station, subjects[index].variant, outcome)
                elif subjects[index] in wanted:
                    self.store(slots[subjects[index]], outcome)

    def _meter(
        self, station: Station, condition: Condition, subjects: Sequence[Subject], energies: dict[Subject | None, str]
    ) -> None:
        if station.meter is None:
            return
        meter = {"spec": station.device.meter, "name": station.meter["name"], "scope": station.meter["scope"]}
        with self._progress.stage(f"Metering on {station.device.name}") as advance:
            for done, subject in enumerate([None, *subjects], start=1):  # Idle power comes first.
                files = [subject.file] if subject else []
                slot = self.cost_slot(EnergyRecord, station, condition, meter=meter, files=[f.sha256 for f in files])
                with self._surviving(station, subject.variant if subject else "idle power"):
                    if self.is_wanted(slot):
                        self.store(slot, msgspec.convert(station.run("energy", files, condition), EnergyRecord))
                    energies[subject] = slot.name
                advance(done, len(subjects) + 1)

    def _classes(self) -> str | None:
        if self._dataset is None:
            return None
        slot = self._folder.slot(ClassesRecord, data=self._dataset.fingerprint)
        if slot.read() is None:
            slot.write(ClassesRecord(names=self._dataset.classes, test_labels=self._dataset.test_labels.tolist()))
        return slot.name

    def _setting(self, station: Station, condition: Condition, reference: Subject) -> Setting:
        images = self._dataset and [self._dataset.fingerprint, self._preprocessing]
        meter = station.meter or {}
        return Setting(
            device=station.device.name,
            host=station.device.ssh,
            hardware=station.hardware,
            runtime=station.runtime_name,
            condition=condition,
            machine=station.machine,
            gpu=station.runtime_facts["gpu"],
            meter_name=meter.get("name"),
            meter_scope=meter.get("scope"),
            meter_problem=station.meter_problem,
            data=str(self._dataset) if self._dataset else None,
            identity=keys.digest([station.identity, meter.get("scope"), condition, images, reference.file.sha256]),
        )

    @contextmanager
    def _surviving(self, station: Station, what: str, kind: type[DeviceError] = JobFailedError) -> Iterator[None]:
        try:
            yield
        except kind as error:
            self._fail(station, what, error)

    def _fail(self, station: Station, what: str, error: DeviceError) -> None:
        failure = Failure(what, station.device.name, str(error))
        if failure not in self.failures:
            self.failures.append(failure)
