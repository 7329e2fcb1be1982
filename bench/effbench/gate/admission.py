"""Takes files in as `bench profile` does: parsed, counted, and scored where there are images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from effbench import keys
from effbench.data.dataset import Dataset
from effbench.errors import InputError
from effbench.folder import RunFolder
from effbench.gate.lineup import Entrant
from effbench.gate.members import Member
from effbench.intake import take_in
from effbench.progress import Progress
from effbench.records import AccuracyRecord, FileRecord
from effbench.scoring import Preprocessing
from effbench.sweep import Sweep
from effbench_devices.station import Station


class Admission:
    def __init__(
        self, scratch: Path, dataset: Dataset | None, preprocessing: Preprocessing, progress: Progress
    ) -> None:
        self._folder, self._dataset = RunFolder(scratch), dataset
        self._sweep = Sweep(self._folder, dataset, progress, remeasure=False, preprocessing=preprocessing)

    def member(
        self, entrant: Entrant, station: Station, batches: Sequence[int], size: tuple[int, int] | None
    ) -> Member:
        intake = take_in(self._folder, [entrant.path], station, batches, size)
        (subject,) = intake.subjects
        macs = self._folder.record(FileRecord, subject.record_name).macs
        member = Member(name=entrant.name, file=subject.file, batch=intake.batch, macs=macs)
        if self._dataset is None:
            return member
        scored = self._sweep.score(station, [subject])
        if not scored:
            raise InputError(f"{entrant.name} cannot be scored. {self._sweep.failures[-1].reason}")
        correct = self._folder.record(AccuracyRecord, scored[subject]).test.correct
        images = keys.digest([self._dataset.test_digest, self._dataset.classes])
        return replace(member, correct=correct, images=images)
