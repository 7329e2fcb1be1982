"""Energy of repeated work: the caller's thread works, and a second thread watches the meter.

work     |--|--|--|--|--|--|--|--|--|--|--|--|--|--|--|--|--|--|
meter    settling   | sub-window  | sub-window  | sub-window  |
                    edge          edge          edge          edge

Both note the time, and calls are matched to sub-windows afterwards, so neither waits for the other.
"""

from __future__ import annotations

import math
import random
import threading
import time
from array import array
from bisect import bisect_right
from dataclasses import dataclass
from typing import Any, Callable

from .meters.contract import EnergyCounter, Meter, MeterError, PowerSensor

_SUB_WINDOWS = 3
_MIN_CALLS = 2  # In each sub-window.
_TICK_ATTEMPTS = 4
_FROZEN_FIX = "Check the sensor, or choose another with --meter."


def live_power_w(meter: Meter) -> float:
    """One quick reading."""
    if isinstance(meter, PowerSensor):
        return _require_positive(meter, meter.read_power_w())
    watcher = _watcher(meter)
    start = watcher.edge_at(time.perf_counter())
    end = watcher.edge_at(start.time_s + meter.timing.window_s / 2)
    return _gain_j(meter, start, end)["energy_j"] / (end.time_s - start.time_s)


def measure(meter: Meter, work: Callable[[], object] | None) -> dict[str, Any]:
    """Repeat work, or idle when it is None, for one sustained window.

    Returns "warnings" and "windows": consecutive sub-windows with energy_j, duration_s, calls, and any figures that
    the meter keeps apart. work must release the GIL, or the meter is read late.
    """
    watcher = _watcher(meter)
    calls = _Calls() if work else None
    edges = _watch_during(watcher, calls, work) if calls and work else watcher.watch(None)
    windows = [
        {
            **_gain_j(meter, start, end),
            "duration_s": end.time_s - start.time_s,
            "calls": calls.done_by(end.time_s) - calls.done_by(start.time_s) if calls else 0.0,
        }
        for start, end in zip(edges, edges[1:])
    ]
    return {"windows": windows, "warnings": sorted(watcher.warnings)}


def _watch_during(watcher: _Watcher, calls: _Calls, work: Callable[[], object]) -> list[_Edge]:
    edges: list[_Edge] = []
    errors: list[Exception] = []

    def watch() -> None:
        try:
            edges.extend(watcher.watch(calls))
        except Exception as error:
            errors.append(error)
        finally:
            watcher.stop.set()

    thread = threading.Thread(target=watch, name="meter")
    thread.start()
    try:
        calls.repeat(work, watcher.stop)
    finally:
        watcher.stop.set()
        thread.join()
    if errors:
        raise errors[0]
    return edges


class _Calls:
    """When the work began, and when each call ended."""

    def __init__(self) -> None:
        self._times_s = array("d", [time.perf_counter()])

    def repeat(self, work: Callable[[], object], stop: threading.Event) -> None:
        note, now_s, stopped = self._times_s.append, time.perf_counter, stop.is_set
        while True:
            work()
            # Noting the time after the check puts the last call's end beyond the last edge.
            last = stopped()
            note(now_s())
            if last:
                return

    @property
    def count(self) -> int:
        return len(self._times_s) - 1

    def usual_duration_s(self) -> float:
        count = self.count
        cold = count // 2
        return (self._times_s[count] - self._times_s[cold]) / (count - cold)

    def done_by(self, time_s: float) -> float:
        """The call in flight counts by the share of its time that has passed."""
        index = min(bisect_right(self._times_s, time_s), self.count) - 1
        start_s, end_s = self._times_s[index : index + 2]
        return index + (time_s - start_s) / (end_s - start_s)


@dataclass(frozen=True)
class _Edge:
    time_s: float
    totals_j: dict[str, float]


class _WorkFailedError(Exception):
    """Ends the watch early. The caller sees the work's own exception."""


class _Watcher:
    """Follows a meter through one window."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._timing = meter.timing
        self.stop = threading.Event()
        self.warnings: set[str] = set()

    def edge_at(self, time_s: float) -> _Edge:
        """Follow the meter until about time_s, and return its totals at a known moment."""
        raise NotImplementedError

    def watch(self, calls: _Calls | None) -> list[_Edge]:
        # The first call may be cold, or a frame that did not wait. It neither settles the meter nor gives the pace.
        self._await_calls(calls, 1)
        settled_s = time.perf_counter() + self._timing.settle_s
        self._await_calls(calls, 2)
        edges = [self._first_edge(settled_s)]
        for _ in range(_SUB_WINDOWS):
            edges.append(self.edge_at(edges[-1].time_s + self._length_s(calls)))
            self.warnings.update(self._meter.warnings())
        return edges

    def _await_calls(self, calls: _Calls | None, count: int) -> None:
        while calls and calls.count < count:
            self._sleep(0.005)

    def _first_edge(self, settled_s: float) -> _Edge:
        return self.edge_at(settled_s)

    def _length_s(self, calls: _Calls | None) -> float:
        if not calls:
            return self._timing.window_s
        # Power varies within a call, most of all in a paced frame. A whole number of calls cancels that.
        call_s = max(calls.usual_duration_s(), 1e-9)
        return call_s * max(_MIN_CALLS, math.ceil(self._shortest_s(call_s) / call_s))

    def _shortest_s(self, call_s: float) -> float:
        return self._timing.window_s

    def _sleep(self, duration_s: float) -> None:
        if self.stop.is_set():
            raise _WorkFailedError
        time.sleep(duration_s)

    def _sleep_towards(self, time_s: float, step_s: float) -> bool:
        """Sleep for a step at most. True when that reached time_s."""
        left_s = time_s - time.perf_counter()
        self._sleep(max(0.0, min(left_s, step_s)))
        return left_s <= step_s


class _CounterWatcher(_Watcher):
    """Puts edges on a counter's ticks, the only moments at which its value is up to date."""

    _meter: EnergyCounter

    def _first_edge(self, settled_s: float) -> _Edge:
        # edge_at takes the nearest tick, and this one must not come early.
        return self.edge_at(settled_s + self._timing.refresh_s / 2)

    def _shortest_s(self, call_s: float) -> float:
        # Moving an edge to a tick cuts a call after all. Keep the cut piece a small part of the sub-window.
        return max(self._timing.window_s, 10 * min(call_s, self._timing.refresh_s))

    def edge_at(self, time_s: float) -> _Edge:
        while not self._sleep_towards(time_s - self._timing.refresh_s / 2, self._timing.poll_s):
            self._meter.read_energy_j()  # Two readings can reveal only one wrap.
        for _ in range(_TICK_ATTEMPTS):
            edge, doubt_s = self._next_tick()
            # A tick that was seen late is passed over. The longer sub-window then bears more doubt.
            if doubt_s <= (self._timing.window_s + edge.time_s - time_s) / 20:
                return edge
        self.warnings.add("The energy counter could not be read promptly, so energy is less exact.")
        return edge

    def _next_tick(self) -> tuple[_Edge, float]:
        """The next change of the counter, and the most by which its time can be wrong."""
        before_s = time.perf_counter()
        frozen_s = before_s + 1.0 + 5 * self._timing.refresh_s
        old_j = self._meter.read_energy_j()["energy_j"]
        while True:
            self._sleep(max(self._timing.refresh_s / 100, 0.0003))
            asked_s = time.perf_counter()
            totals_j = self._meter.read_energy_j()
            if totals_j["energy_j"] != old_j:
                doubt_s = (time.perf_counter() - before_s) / 2
                return _Edge(before_s + doubt_s, totals_j), doubt_s
            if asked_s > frozen_s:
                raise MeterError(
                    f"The {self._meter.name} energy counter is frozen, as happens in some virtual machines. "
                    + _FROZEN_FIX
                )
            before_s = asked_s


class _SensorWatcher(_Watcher):
    """Integrates samples of power by the trapezoid rule."""

    _meter: PowerSensor

    def __init__(self, meter: PowerSensor) -> None:
        super().__init__(meter)
        self._random = random.Random(0)
        self._samples: list[tuple[float, float]] = []  # Seconds and watts.
        self._total_j = 0.0

    def watch(self, calls: _Calls | None) -> list[_Edge]:
        edges = super().watch(calls)
        # Not an error: a coarse sensor under a steady load looks the same as a stuck one.
        if len({power_w for _, power_w in self._samples}) == 1:
            self.warnings.add("The power reading never changed: the sensor is coarse or frozen.")
        return edges

    def _first_edge(self, settled_s: float) -> _Edge:
        self._meter.read_power_w()  # A stream's old readings have been waiting in its pipe.
        return self.edge_at(settled_s)

    def edge_at(self, time_s: float) -> _Edge:
        arrived = False
        while not arrived:
            # Evenly spaced samples could meet the same phase of every frame.
            arrived = self._sleep_towards(time_s, self._timing.poll_s * self._random.uniform(0.5, 1.5))
            self._sample()
        return _Edge(self._samples[-1][0], {"energy_j": self._total_j})

    def _sample(self) -> None:
        power_w = self._meter.read_power_w()
        now_s = time.perf_counter()
        if self._samples:
            last_s, last_w = self._samples[-1]
            self._total_j += (last_w + power_w) / 2 * (now_s - last_s)
        self._samples.append((now_s, power_w))


def _watcher(meter: Meter) -> _Watcher:
    return _SensorWatcher(meter) if isinstance(meter, PowerSensor) else _CounterWatcher(meter)


def _gain_j(meter: Meter, start: _Edge, end: _Edge) -> dict[str, float]:
    gain_j = {key: total_j - start.totals_j[key] for key, total_j in end.totals_j.items()}
    _require_positive(meter, gain_j["energy_j"])
    return gain_j


def _require_positive(meter: Meter, reading: float) -> float:
    if reading <= 0:
        raise MeterError(f"The {meter.name} meter showed no power: it is frozen, unplugged or was reset. {_FROZEN_FIX}")
    return reading
