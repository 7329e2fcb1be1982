"""Has the files of a check examined on each device under each condition, and reads and saves the baseline."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from effbench.arguments import Measuring, listed
from effbench.errors import InputError
from effbench.gate import baseline as baselines
from effbench.gate import members, steady
from effbench.gate.baseline import Entry, Key, Reference, Stored, rounded
from effbench.gate.examining import Examination
from effbench.gate.findings import Verdict
from effbench.gate.lineup import Entrant
from effbench.gate.rules import Rules
from effbench.progress import Progress
from effbench.records import Hits
from effbench_devices.station import Station

if TYPE_CHECKING:
    from effbench.data.dataset import Dataset

_STORED_WITHIN = 0.025  # Half of the usual margin. With a vaguer ratio, later checks could not come to a verdict.


@dataclass(frozen=True, slots=True, kw_only=True)
class Sitting:
    lineups: Mapping[Station, Sequence[Entrant]]  # On each device, the reference comes first.
    how: Measuring
    rules: Rules
    dataset: Dataset | None
    preprocessing: dict[str, Any] | None
    size: tuple[int, int] | None
    scratch: Path
    progress: Progress

    def against_reference(self) -> Verdict:
        comparisons = [examination.against_reference() for examination in self._examinations(counted=False)]
        return Verdict(comparisons=comparisons, on_inconclusive=self.rules.on_inconclusive)

    def against_baseline(self, path: Path, whole_run: bool) -> Verdict:
        baseline = baselines.read(path)
        absent = None if path.exists() else f"The baseline {path} does not exist. {baselines.HOW_TO_RECORD}"
        comparisons = [
            each.against_baseline(absent or baseline.find(_key(each), _reference(each)), whole_run)
            for each in self._examinations(counted=True)
        ]
        return Verdict(comparisons=comparisons, on_inconclusive=self.rules.on_inconclusive)

    def save_baseline(self, path: Path, whole_run: bool) -> Verdict:
        baselines.read(path)  # Refuses someone else's file before the work.
        path.parent.mkdir(parents=True, exist_ok=True)
        comparisons, entries = [], []
        for examination in self._examinations(counted=True):
            comparisons.append(examination.survey())
            entries.append(_entry(examination))
        baseline = baselines.read(path)  # Another machine may have added its entry meanwhile.
        for entry in entries:
            earlier = baseline.find(entry.key, entry.reference)
            kept = earlier.variants if isinstance(earlier, Entry) and not whole_run else {}
            meter = entry.meter
            if kept and isinstance(earlier, Entry):
                meter = meter or earlier.meter
                if meter != earlier.meter:  # An entry names one meter.
                    kept = {name: replace(stored, energy_ratio=None) for name, stored in kept.items()}
            baseline.put(replace(entry, meter=meter, variants=kept | entry.variants))
        baselines.write(path, baseline)
        return Verdict(comparisons=comparisons, saved=str(path))

    def _examinations(self, counted: bool) -> Iterator[Examination]:
        """`counted` asks for each file's precision and multiply-adds."""
        for station, entrants in self.lineups.items():
            size = self.size or entrants[0].size or (self.dataset.shape[:2] if self.dataset else None)
            if counted or self.dataset or any(members.needs_parsing(entrant, station) for entrant in entrants):
                from effbench.gate.admission import Admission

                admission = Admission(self.scratch, self.dataset, self.preprocessing, self.progress)
                ready = [admission.member(entrant, station, listed(self.how.batch), size) for entrant in entrants]
            else:
                ready = [members.unparsed(entrant, station) for entrant in entrants]
            for condition in self.how.conditions(max(member.batch for member in ready), size):
                examination = Examination(station, condition, ready, self.rules)
                examination.comparison.warnings += self.dataset.notes if self.dataset else []
                yield examination


def _key(examination: Examination) -> Key:
    return Key.of(examination.station, examination.condition)


def _reference(examination: Examination) -> Reference:
    member = examination.members[0]
    return Reference(precision=member.file.precision, macs=member.macs)


def _entry(examination: Examination) -> Entry:
    variants = {}
    for index, member in enumerate(examination.members[1:], start=1):
        reading = examination.comparison.readings[index]
        assert reading.speedup is not None
        if reading.speedup.relative_error > _STORED_WITHIN:
            raise InputError(
                f"The speed-up of {member.name} is known only within {reading.speedup.relative_error:.1%}, too vaguely "
                "for a baseline, so nothing was saved. Raise --max-time, or save it when the machine is quieter."
            )
        variants[member.name] = Stored(
            speedup=rounded(reading.speedup),
            reference_ms=round(steady.reference_ms(examination.timings[index]), 6),
            energy_ratio=rounded(reading.energy_ratio) if reading.energy_ratio else None,
            images=member.images,
            hits=None if member.correct is None else Hits.of(member.correct),
        )
    meter = examination.meter_scope if examination.rules.energy else None
    return Entry(key=_key(examination), reference=_reference(examination), meter=meter, variants=variants)
