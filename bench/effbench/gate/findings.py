"""What a check found: a finding for each limit on each file, and the verdict over them all."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import pandas

    from effbench_devices.statistics import Estimate

Outcome = Literal["failed", "not measured", "cannot compare", "inconclusive", "passed"]
Policy = Literal["pass", "fail"]

_WORST_FIRST: tuple[Outcome, ...] = ("failed", "not measured", "cannot compare", "inconclusive", "passed")


@dataclass(frozen=True, slots=True)
class Limit:
    metric: Literal["speedup", "accuracy_drop_pct", "energy_ratio", "p99_ms", "size_bytes"]
    bound: Literal["at least", "at most"]
    value: float

    def judge(self, estimate: Estimate) -> Outcome:
        """Passed or failed only if the whole interval says so."""
        sign = 1 if self.bound == "at least" else -1
        met = [sign * end >= sign * self.value for end in (estimate.low, estimate.high)]
        return "passed" if all(met) else "inconclusive" if any(met) else "failed"


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    name: str  # Of the file or the variant.
    limit: Limit
    outcome: Outcome
    estimate: Estimate | None = None
    detail: str = ""  # Why it is neither passed nor failed, or what else a reader needs.


@dataclass(slots=True, kw_only=True)
class Reading:
    """What was measured of one file. Its ratios are to the reference, whatever the limits are on."""

    name: str
    latency_ms: Estimate | None = None
    speedup: Estimate | None = None
    workers: int = 0
    energy_mj: float | None = None  # For one image.
    energy_ratio: Estimate | None = None
    samples_ms: list[float] = field(default_factory=list)  # The median call of each round.


@dataclass(slots=True, kw_only=True)
class Comparison:
    """The findings on one device under one condition."""

    place: str
    against: str
    findings: list[Finding] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)  # The reference's comes first.
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """True only if the check passed, so that it can be asserted."""

    comparisons: list[Comparison]
    on_inconclusive: Policy | None = None
    saved: str | None = None  # The baseline that was written.

    @property
    def findings(self) -> list[Finding]:
        return [finding for comparison in self.comparisons for finding in comparison.findings]

    @property
    def table(self) -> pandas.DataFrame:
        """A row for each finding."""
        import pandas

        rows = [
            {"place": comparison.place, "name": finding.name, "outcome": finding.outcome}
            | {"metric": finding.limit.metric, "bound": finding.limit.bound, "limit": finding.limit.value}
            | {part: getattr(finding.estimate, part, None) for part in ("value", "low", "high")}
            for comparison in self.comparisons
            for finding in comparison.findings
        ]
        return pandas.DataFrame(rows)

    @property
    def measured_outcome(self) -> Outcome:
        """The worst of the findings, before `on_inconclusive` has its say."""
        return min((finding.outcome for finding in self.findings), key=_WORST_FIRST.index, default="passed")

    @property
    def outcome(self) -> Outcome:
        return self.settle(self.measured_outcome)

    def settle(self, outcome: Outcome) -> Outcome:
        """What the team's policy makes of an outcome. Nothing passes a limit that was not measured."""
        if outcome in ("passed", "failed") or self.on_inconclusive is None:
            return outcome
        if self.on_inconclusive == "fail":
            return "failed"
        return outcome if outcome == "not measured" else "passed"

    def __bool__(self) -> bool:
        return self.outcome == "passed"
