"""Measures the files of a check on one device under one condition, and holds them to the limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from effbench import accuracy
from effbench.errors import InputError
from effbench.gate import steady, trials
from effbench.gate.baseline import HOW_TO_RECORD, Entry, Ratio, Stored
from effbench.gate.findings import Comparison, Finding, Limit, Outcome, Reading
from effbench.gate.members import Member
from effbench.gate.rules import Rules
from effbench.gate.sequential import GLANCE, Allowance, Budget, Decision, Goal, Survey
from effbench.gate.trials import Aim
from effbench.wording import counted
from effbench_devices import statistics
from effbench_devices.errors import JobFailedError
from effbench_devices.measuring import Timing
from effbench_devices.station import Condition, Station
from effbench_devices.statistics import Estimate


@dataclass(slots=True)
class Examination:
    """The first member is the reference. Call one of `against_reference`, `against_baseline` and `survey`."""

    station: Station
    condition: Condition
    members: Sequence[Member]
    rules: Rules
    comparison: Comparison = field(init=False)
    timings: dict[int, Timing] = field(default_factory=dict)

    def __post_init__(self) -> None:
        condition = self.condition
        parts = [self.station.hardware, self.station.runtime_name, self.station.machine["board"]["power_mode"]]
        parts += [f"batch {condition.batch}", counted(condition.threads, "thread")]
        parts += [condition.fps and f"{condition.fps:g} fps"]
        self.comparison = Comparison(
            place=f"{self.station.device.name} ({', '.join(filter(None, parts))})",
            against=self.members[0].name,
            readings=[Reading(name=member.name) for member in self.members],
        )

    def against_reference(self) -> Comparison:
        speed = dict.fromkeys(self._others, trials.as_timed(Decision(self.rules.speedup, len(self._others))))
        limit = self.rules.energy_ratio
        self._measure(speed, dict.fromkeys(self._others, Decision(limit, len(self._others)) if limit else GLANCE))
        for member in self.members[1:]:
            self._judge_accuracy(member, self.members[0].correct)
        return self._concluded()

    def against_baseline(self, entry: Entry | str, whole_run: bool) -> Comparison:
        """`entry` is the baseline's for this set-up, or else why it has none."""
        self.comparison.against = "the baseline"
        speed: dict[int, Aim] = {}
        energy: dict[int, Goal] = {}
        for index, member in enumerate(self.members[1:], start=1):
            if isinstance(entry, str) or member.name not in entry.variants:
                why = entry if isinstance(entry, str) else f"The baseline lacks this variant. {HOW_TO_RECORD}"
                self._note(member.name, self.rules.speedup, "cannot compare", why)
                for relative in filter(None, [self.rules.energy_ratio, self.rules.accuracy_drop]):
                    self._note(member.name, relative, "not measured", why)
                continue
            stored = entry.variants[member.name]
            speed[index] = steady.to_compare(self._decision(self.rules.speedup, stored.speedup), stored.reference_ms)
            if limit := self.rules.energy_ratio:
                if stored.energy_ratio and entry.meter == self.meter_scope:
                    energy[index] = self._decision(limit, stored.energy_ratio)
                else:
                    why = "The baseline has no energy from this meter. Save it again with --energy."
                    self._note(member.name, limit, "not measured", why)
            else:
                energy[index] = GLANCE
            self._judge_accuracy(member, _stored_hits(stored, member))
        self._measure(speed, energy)
        if whole_run and not isinstance(entry, str):
            for name in sorted(entry.variants.keys() - {member.name for member in self.members}):
                why = "The run no longer has this variant. If that is meant, save the baseline again."
                self._note(name, self.rules.speedup, "failed", why)
        return self._concluded()

    def survey(self) -> Comparison:
        speed = dict.fromkeys(self._others, steady.to_store(Survey()))
        self._measure(speed, dict.fromkeys(self._others, Survey(samples=4)))
        return self._concluded()

    @property
    def meter_scope(self) -> str | None:
        return str(self.station.meter["scope"]) if self.station.meter else None

    @property
    def _others(self) -> range:
        return range(1, len(self.members))

    def _decision(self, limit: Limit, stored: Ratio) -> Decision:
        return Decision(limit, len(self._others), Estimate(*stored))

    def _measure(self, speed: Mapping[int, Aim], energy: Mapping[int, Goal]) -> None:
        metered = bool(energy and self.rules.energy and self.station.meter)
        tails = len(self._others) if self.rules.p99 else 0
        budget = Budget(self.rules.time_s(len(self.members)), bool(speed) + metered + tails)
        if speed:
            self._time(speed, budget.next_stage())
        if metered:
            trials.meter(self.comparison, self._window_j, energy, budget.next_stage())
        if self.rules.p99:
            for index in self._others:
                self._judge_tail(index, self.rules.p99, budget.next_stage())

    def _time(self, aims: Mapping[int, Aim], allowance: Allowance) -> None:
        order = [0, *aims]
        files = [self.members[index].file for index in order]
        by_position = dict(enumerate(aims.values(), start=1))
        for position, timing in trials.timings(self.station, files, self.condition, by_position, allowance):
            index = order[position]
            reading = self.comparison.readings[index]
            if isinstance(timing, JobFailedError):
                raise InputError(f"{reading.name} cannot be measured. {timing}")
            self.timings[index] = timing
            self.comparison.warnings += timing.lasting_warnings
            goal, speedups = aims[index](timing) if index else (None, ())
            trials.note_speed(self.comparison, reading, statistics.round_medians(timing.bursts_ns), speedups, goal)

    def _window_j(self, index: int) -> float:
        measured = self.station.run("energy", [self.members[index].file], self.condition)
        self.comparison.warnings += measured["warnings"]
        return trials.per_call_j(measured) / self.condition.batch

    def _judge_tail(self, index: int, limit: Limit, allowance: Allowance) -> None:
        member = self.members[index]
        time_alone = partial(self.station.run, "time", [member.file], self.condition)
        self.comparison.findings.append(trials.tail(member.name, time_alone, limit, len(self._others), allowance))

    def _judge_accuracy(self, member: Member, theirs: NDArray[np.bool_] | None) -> None:
        if (limit := self.rules.accuracy_drop) is None:
            return
        if theirs is None or member.correct is None:
            why = "The baseline has no accuracy on these images. Save it again with this --data."
            self._note(member.name, limit, "not measured", why)
            return
        drop = accuracy.difference(theirs, member.correct)
        # Without this, not even a file's own copy could meet a limit of 0.
        outcome = limit.judge(drop) if (theirs > member.correct).any() else "passed"
        detail = f"{len(theirs):,} images cannot tell. Give --data with more." if outcome == "inconclusive" else ""
        finding = Finding(name=member.name, limit=limit, outcome=outcome, estimate=drop, detail=detail)
        self.comparison.findings.append(finding)

    def _note(self, name: str, limit: Limit, outcome: Outcome, detail: str) -> None:
        self.comparison.findings.append(Finding(name=name, limit=limit, outcome=outcome, detail=detail))

    def _concluded(self) -> Comparison:
        if limit := self.rules.size:
            for member in self.members[1:]:
                size = Estimate(1, 1, 1).scaled(member.size_bytes)
                finding = Finding(name=member.name, limit=limit, outcome=limit.judge(size), estimate=size)
                self.comparison.findings.append(finding)
        order = {member.name: index for index, member in enumerate(self.members)}
        self.comparison.findings.sort(key=lambda finding: order.get(finding.name, len(order)))
        self.comparison.warnings = list(dict.fromkeys(self.comparison.warnings))
        return self.comparison


def _stored_hits(stored: Stored, member: Member) -> NDArray[np.bool_] | None:
    return stored.hits.correct if stored.hits and stored.images == member.images else None
