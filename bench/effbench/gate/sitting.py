"""Takes in the files of a check, scores them, and has them examined on each device under each condition."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from effbench import keys
from effbench.arguments import Measuring, listed
from effbench.data import open_dataset
from effbench.errors import InputError
from effbench.folder import RunFolder
from effbench.gate import baseline as baselines
from effbench.gate.baseline import Entry, Key, Reference, Stored, rounded
from effbench.gate.examining import Examination, Member
from effbench.gate.findings import Verdict
from effbench.gate.lineup import Entrant
from effbench.gate.rules import Rules
from effbench.intake import take_in
from effbench.progress import Progress
from effbench.records import AccuracyRecord, FileRecord, Hits
from effbench.sweep import Subject, Sweep
from effbench_devices.station import Station

_STORED_WITHIN = 0.025  # Half of the usual margin. With a vaguer ratio, later checks could not come to a verdict.

Fields = Mapping[Station, Sequence[Entrant]]  # On each device, the reference comes first.


class Sitting:
    def __init__(
        self,
        how: Measuring,
        rules: Rules,
        scratch: Path,
        progress: Progress,
        *,
        data: str | Path | None,
        preprocessing: dict[str, Any] | None,
        size: tuple[int, int] | None,
    ) -> None:
        self._how, self._rules, self._folder = how, rules, RunFolder(scratch)
        self._dataset = None if data is None else open_dataset(data, pretrained=True)
        self._size = size
        self._sweep = Sweep(self._folder, self._dataset, progress, remeasure=False, preprocessing=preprocessing)

    def against_reference(self, fields: Fields) -> Verdict:
        comparisons = [examination.against_reference() for examination in self._examinations(fields)]
        return Verdict(comparisons=comparisons, on_inconclusive=self._rules.on_inconclusive)

    def against_baseline(self, fields: Fields, path: Path, whole_run: bool) -> Verdict:
        baseline = baselines.read(path)
        absent = None if path.exists() else f"The baseline {path} does not exist. {baselines.HOW_TO_RECORD}"
        comparisons = [
            each.against_baseline(absent or baseline.find(_key(each), _reference(each)), whole_run)
            for each in self._examinations(fields)
        ]
        return Verdict(comparisons=comparisons, on_inconclusive=self._rules.on_inconclusive)

    def save_baseline(self, fields: Fields, path: Path, whole_run: bool) -> Verdict:
        baselines.read(path)  # Refuses someone else's file before the work.
        path.parent.mkdir(parents=True, exist_ok=True)
        comparisons, entries = [], []
        for examination in self._examinations(fields):
            comparisons.append(examination.survey())
            entries.append(_entry(examination))
        baseline = baselines.read(path)  # Another machine may have added its entry meanwhile.
        for entry in entries:
            earlier = baseline.find(entry.key, entry.reference)
            kept = earlier.variants if isinstance(earlier, Entry) and not whole_run else {}
            baseline.put(replace(entry, variants=kept | entry.variants))
        baselines.write(path, baseline)
        return Verdict(comparisons=comparisons, saved=str(path))

    def _examinations(self, fields: Fields) -> Iterator[Examination]:
        classes = self._dataset.classes if self._dataset else ()
        for station, entrants in fields.items():
            size = self._size or entrants[0].size or (self._dataset.shape[:2] if self._dataset else None)
            # One at a time, since a file that does not load must end the check.
            intakes = [
                take_in(self._folder, [entrant.path], station, listed(self._how.batch), size, classes)
                for entrant in entrants
            ]
            members = [
                self._member(station, entrant.name, intake.subjects[0])
                for entrant, intake in zip(entrants, intakes, strict=True)
            ]
            for condition in self._how.conditions(max(intake.batch for intake in intakes), size):
                yield Examination(station, condition, members, self._rules)

    def _member(self, station: Station, name: str, subject: Subject) -> Member:
        member = Member(name=name, file=subject.file, record=self._folder.record(FileRecord, subject.record_name))
        if self._dataset is None:
            return member
        scored = self._sweep.score(station, [subject])
        if not scored:
            raise InputError(f"{name} cannot be scored. {self._sweep.failures[-1].reason}")
        correct = self._folder.record(AccuracyRecord, scored[subject]).test.correct
        # The data's own fingerprint changes with effbench's code, and a baseline must outlive that.
        images = keys.digest([self._dataset.classes, self._dataset.test_labels.tolist()])
        return replace(member, correct=correct, images=images)


def _key(examination: Examination) -> Key:
    return Key.of(examination.station, examination.condition)


def _reference(examination: Examination) -> Reference:
    record = examination.members[0].record
    return Reference(sha256=record.sha256, precision=record.precision, macs=record.macs)


def _entry(examination: Examination) -> Entry:
    variants = {}
    for member, reading in zip(examination.members[1:], examination.comparison.readings[1:], strict=True):
        assert reading.speedup is not None
        if reading.speedup.relative_error > _STORED_WITHIN:
            raise InputError(
                f"The speed-up of {member.name} is known only within {reading.speedup.relative_error:.1%}, too vaguely "
                "for a baseline, so nothing was saved. Raise --max-time, or save it when the machine is quieter."
            )
        variants[member.name] = Stored(
            sha256=member.file.sha256,
            speedup=rounded(reading.speedup),
            energy_ratio=reading.energy_ratio and rounded(reading.energy_ratio),
            images=member.images,
            hits=None if member.correct is None else Hits.of(member.correct),
        )
    meter = examination.meter_scope if examination.rules.energy else None
    return Entry(key=_key(examination), reference=_reference(examination), meter=meter, variants=variants)
