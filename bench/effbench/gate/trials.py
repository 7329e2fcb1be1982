"""The measuring loops of a check. Each goes on until its goal is reached or its time is spent."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from statistics import fmean, median

from effbench.gate import sequential
from effbench.gate.findings import Comparison, Finding, Limit, Reading
from effbench.gate.sequential import LEAST_SAMPLES, Allowance, Decision, Goal
from effbench_devices import statistics
from effbench_devices.errors import JobFailedError
from effbench_devices.files import HashedFile
from effbench_devices.measuring import Timing, time_files
from effbench_devices.station import Condition, Station
from effbench_devices.statistics import CALLS_FOR_P99
from effbench_devices.worker.wire import Message

_TAIL_BURST_MS = 100
_TAIL_BURST_CALLS = 200


# From a file's timing so far: what it is measured for, and the samples of its speed-up.
Aim = Callable[[Timing], tuple[Goal, Sequence[float]]]


def as_timed(goal: Goal) -> Aim:
    return lambda timing: (goal, timing.worker_speedups)


def is_over(goal: Goal, ratios: Sequence[float], allowance: Allowance, share: float = 1) -> bool:
    return len(ratios) >= LEAST_SAMPLES and (goal.is_reached(ratios) or allowance.is_spent(share))


def timings(
    station: Station, files: Sequence[HashedFile], condition: Condition, aims: Mapping[int, Aim], allowance: Allowance
) -> Iterator[tuple[int, Timing | JobFailedError]]:
    """A file leaves its group as soon as its own goal is reached. The first file is the reference."""
    last_seen = 0

    def finished(group: dict[int, Timing]) -> list[int]:
        nonlocal last_seen
        last_seen = max(last_seen, *group)
        share = last_seen / (len(files) - 1)  # Later groups need their part of the time.
        done = [
            index
            for index, timing in group.items()
            if index and timing.calls >= condition.min_calls and is_over(*aims[index](timing), allowance, share)
        ]
        return [0] if len(done) == len(group) - 1 else done

    return time_files(station, files, condition, finished=finished)


def note_speed(
    comparison: Comparison, reading: Reading, rounds_ns: statistics.Rounds, speedups: Sequence[float], goal: Goal | None
) -> None:
    """The reference has no goal."""
    reading.latency_ms = statistics.typical_time(rounds_ns).scaled(1e-6)
    reading.samples_ms = [time_ns / 1e6 for worker in rounds_ns for time_ns in worker]
    reading.workers = len(rounds_ns)
    reading.speedup = goal.estimate(speedups) if goal else None
    if isinstance(goal, Decision):
        comparison.findings.append(goal.finding(reading.name, speedups))


def meter(
    comparison: Comparison, window_j: Callable[[int], float], goals: Mapping[int, Goal], allowance: Allowance
) -> None:
    """Add energies to the comparison. A pass gives a window to the reference, 0, and to each file that needs one."""
    energies_j: dict[int, list[float]] = {index: [] for index in (0, *goals)}
    ratios: dict[int, list[float]] = {index: [] for index in goals}
    while wanted := [index for index, goal in goals.items() if not is_over(goal, ratios[index], allowance)]:
        for index in random.Random().sample([0, *wanted], len(wanted) + 1):  # A chip warms up during a pass.
            energies_j[index].append(window_j(index))
        for index in wanted:
            ratios[index].append(energies_j[index][-1] / energies_j[0][-1])
    for index, each_j in energies_j.items():
        comparison.readings[index].energy_mj = 1000 * median(each_j)
    for index, goal in goals.items():
        comparison.readings[index].energy_ratio = goal.estimate(ratios[index])
        if isinstance(goal, Decision):
            comparison.findings.append(goal.finding(comparison.readings[index].name, ratios[index]))


def per_call_j(measured: Message) -> float:
    return fmean(window["energy_j"] / window["calls"] for window in measured["windows"])


def tail(name: str, time_alone: Callable[..., Message], limit: Limit, rivals: int, allowance: Allowance) -> Finding:
    """Judge a file's p99 from long bursts.

    A neighbour can only lengthen calls. So disturbed workers count towards passing, but not towards failing.
    """
    every_ms: list[float] = []
    calm_ms: list[float] = []
    for look in count(1 - LEAST_SAMPLES):
        burst_calls = min(_TAIL_BURST_CALLS, math.ceil(_TAIL_BURST_MS / median(every_ms))) if every_ms else 1
        result = time_alone(burst_calls=burst_calls)
        times_ms = [time_ns / 1e6 for burst in result["bursts_ns"][0] for time_ns in burst]
        every_ms += times_ms
        calm_ms += [] if result["warnings"] else times_ms
        if look < 0:
            continue
        error = sequential.error_at(look, rivals)
        estimate = statistics.p99_interval(every_ms, error)
        finding = Finding(name=name, limit=limit, outcome=limit.judge(estimate), estimate=estimate)
        is_own_fault = min(every_ms) > limit.value or (
            calm_ms and statistics.p99_interval(calm_ms, error).low > limit.value
        )
        if finding.outcome == "passed" or (finding.outcome == "failed" and is_own_fault):
            return finding
        if allowance.is_spent():
            break
    if len(every_ms) < CALLS_FOR_P99:
        detail = f"Time was up after {len(every_ms)} calls, and a p99 takes {CALLS_FOR_P99}. Raise --max-time."
        return replace(finding, outcome="not measured", estimate=None, detail=detail)
    if finding.outcome == "failed":
        detail = "The slow calls came while the machine was busy or throttled. Check the p99 on a quiet one."
    else:
        detail = f"Time was up after {len(every_ms):,} calls, and the p99 may lie on either side. Raise --max-time."
    return replace(finding, outcome="inconclusive", detail=detail)
