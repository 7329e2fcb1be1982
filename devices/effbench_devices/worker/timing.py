"""Warm-up, pacing and interleaved rounds."""

from __future__ import annotations

import math
import random
import time
from statistics import median
from typing import Callable, Sequence

Call = Callable[[], object]

_BURST_NS = 800_000  # Short, so that the files of one round meet the same machine.
_WARM_NS = 200_000  # Before each burst, to bring the file back into the caches.
_PACED_BURST_CALLS = 3
_WORKER_NS = 40_000_000  # Spent on each file by one worker.
_MIN_ROUNDS = 3
_PATIENCE_NS = 150_000_000  # More on each file, at most, until its best call is confirmed.
_CONFIRMING_CALLS = 3
_CONFIRMED_WITHIN = 0.05
_STEADY_WITHIN = 0.03
_WARM_UP_LIMIT_NS = 1_000_000_000


class Pacer:
    """Starts calls at a camera's frame times. As with a camera, frames that pass during a late call are lost."""

    def __init__(self, fps: float) -> None:
        self._period_s = 1 / fps

    def wait(self) -> None:
        time.sleep(self._period_s - time.perf_counter() % self._period_s)


def burst(call: Call, duration_ns: int, min_calls: int = 1, pacer: Pacer | None = None) -> list[int]:
    """Each call's time, in nanoseconds."""
    clock = time.perf_counter_ns
    times_ns: list[int] = []
    end_ns = clock() + duration_ns
    while True:
        if pacer:
            pacer.wait()
        start_ns = clock()
        call()
        stop_ns = clock()
        times_ns.append(stop_ns - start_ns)
        if stop_ns >= end_ns and len(times_ns) >= min_calls:
            return times_ns


def warm_up(call: Call) -> float:
    """Call until it has stopped getting faster, and return the time of a call in nanoseconds."""
    end_ns = time.perf_counter_ns() + _WARM_UP_LIMIT_NS
    call()
    previous_ns = math.inf
    while True:
        latest_ns = median(burst(call, _BURST_NS))
        if latest_ns > previous_ns * (1 - _STEADY_WITHIN) or time.perf_counter_ns() > end_ns:
            return latest_ns
        previous_ns = latest_ns


def rounds(
    calls: Sequence[Call],
    fps: float | None,
    on_turn: Callable[[int], None],
    threads: int = 1,
    burst_calls: int = 1,
    share: float = 1.0,
) -> list[list[list[int]]]:
    """For each call, its burst in each round. Every round takes the calls in a new order.

    `share` is of the usual time for each.
    """
    shuffler = random.Random()
    pacer = Pacer(fps) if fps else None
    burst_calls = max(burst_calls, _PACED_BURST_CALLS if pacer else 1)
    bursts: list[list[list[int]]] = [[] for _ in calls]

    def add_round(min_calls: int) -> None:
        for index in shuffler.sample(range(len(calls)), len(calls)):
            on_turn(index)
            burst(calls[index], _WARM_NS)
            bursts[index].append(burst(calls[index], _BURST_NS, min_calls, pacer))

    end_ns = time.perf_counter_ns() + share * _WORKER_NS * len(calls)
    while len(bursts[0]) < _MIN_ROUNDS or time.perf_counter_ns() < end_ns:
        add_round(burst_calls)
    if threads > 1:  # Beside a neighbour, few calls have all their threads, and the comparison rests on those.
        end_ns = time.perf_counter_ns() + share * _PATIENCE_NS * len(calls)
        while time.perf_counter_ns() < end_ns and not all(map(_best_is_confirmed, bursts)):
            add_round(max(burst_calls, _CONFIRMING_CALLS))
    return bursts


def _best_is_confirmed(bursts: list[list[int]]) -> bool:
    best_ns = sorted(time_ns for times_ns in bursts for time_ns in times_ns)[:_CONFIRMING_CALLS]
    return best_ns[-1] <= best_ns[0] * (1 + _CONFIRMED_WITHIN)
