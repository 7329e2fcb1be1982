"""Intervals that stay true however often they are looked at, and the rules for when to stop measuring."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from effbench.gate.findings import Finding, Limit, Outcome
from effbench_devices import statistics
from effbench_devices.statistics import Estimate

LEAST_SAMPLES = 2  # Taken even when time is up, since one has no spread.

_ERROR = 0.05
_FIRST_LOOK = 4  # Fewer workers can agree by chance, and say too little of the others.
_EXCUSED_SAMPLES = 20
_SURVEY_SAMPLES = 10
_SURVEY_WITHIN = 0.01


def error_at(look: int, rivals: int) -> float:
    """The chance of error that look 0, 1, 2... may spend. Over all looks at all `rivals` these add up to 5%."""
    return _ERROR / rivals * 3 / ((look + 3) * (look + 4))


class Goal(Protocol):
    """What a ratio is measured for. It gets one sample from each worker."""

    def estimate(self, ratios: Sequence[float]) -> Estimate: ...

    def is_reached(self, ratios: Sequence[float]) -> bool: ...


@dataclass(frozen=True, slots=True)
class Decision:
    """To find on which side of its limit a ratio lies."""

    limit: Limit
    rivals: int = 1  # The files that are judged together, any of which could fail the check by chance.
    stored: Estimate | None = None  # A baseline's ratio, which the measured one is divided by.
    leeway: float = 1  # The factor by which the machine, not the file, may have moved that quotient.

    def estimate(self, ratios: Sequence[float]) -> Estimate:
        error = error_at(max(0, len(ratios) - _FIRST_LOOK), self.rivals)
        return statistics.geometric_mean(ratios, error, trimmed=True)

    def is_reached(self, ratios: Sequence[float]) -> bool:
        outcome = self._outcome(ratios)
        if outcome == "failed" and self._is_excused(ratios):
            return len(ratios) >= _EXCUSED_SAMPLES  # The machine may yet come back.
        return outcome != "inconclusive"

    def finding(self, name: str, ratios: Sequence[float]) -> Finding:
        outcome, detail = self._outcome(ratios), ""
        if outcome == "inconclusive":
            why = "the interval still covers the limit" if len(ratios) >= _FIRST_LOOK else "a verdict takes four"
            detail = f"Time was up after {len(ratios)} samples, and {why}. Raise --max-time."
        elif outcome == "failed" and self._is_excused(ratios):
            outcome = "inconclusive"
            detail = (
                "The reference runs at another speed than when the baseline was saved, by enough to explain this. "
                "Check again, or check the file --against its last version."
            )
        return Finding(name=name, limit=self.limit, outcome=outcome, estimate=self._judged(ratios), detail=detail)

    def _is_excused(self, ratios: Sequence[float]) -> bool:
        judged = self._judged(ratios)
        return self.limit.judge(Estimate(judged.value, judged.low / self.leeway, judged.high * self.leeway)) != "failed"

    def _judged(self, ratios: Sequence[float]) -> Estimate:
        return statistics.ratio(self.estimate(ratios), self.stored) if self.stored else self.estimate(ratios)

    def _outcome(self, ratios: Sequence[float]) -> Outcome:
        return self.limit.judge(self._judged(ratios)) if len(ratios) >= _FIRST_LOOK else "inconclusive"


@dataclass(frozen=True, slots=True)
class Survey:
    """To know a ratio well enough to store it or to quote it."""

    samples: int = _SURVEY_SAMPLES
    within: float = _SURVEY_WITHIN

    def estimate(self, ratios: Sequence[float]) -> Estimate:
        return statistics.geometric_mean(ratios, trimmed=True)

    def is_reached(self, ratios: Sequence[float]) -> bool:
        return len(ratios) >= self.samples and self.estimate(ratios).relative_error <= self.within


GLANCE = Survey(LEAST_SAMPLES, math.inf)


class Budget:
    """Time for several stages. What one leaves over goes to those after it."""

    def __init__(self, duration_s: float, stages: int) -> None:
        self._end_s, self._stages = time.perf_counter() + duration_s, stages

    def next_stage(self) -> "Allowance":
        now_s = time.perf_counter()
        self._stages -= 1
        return Allowance(now_s, (self._end_s - now_s) / (self._stages + 1))


@dataclass(frozen=True, slots=True)
class Allowance:
    start_s: float
    duration_s: float

    def is_spent(self, share: float = 1) -> bool:
        return time.perf_counter() >= self.start_s + share * self.duration_s
