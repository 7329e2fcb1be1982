"""A machine whose time passes only while all its threads sleep, so that results are exact under any load."""

import math
import threading
from bisect import bisect_right

from effbench_devices.worker import energy


class FakeMachine:
    """Stands in for the time module, and keeps the true record of the power drawn."""

    def __init__(self, monkeypatch, idle_w=0.0):
        self.now_s = 0.0
        self.on_advance = []  # Called while every thread sleeps, to bring sensor files up to date.
        self._idle_w = idle_w
        self._steps = [(0.0, 0.0, idle_w)]  # Time, energy until then, power from then on.
        self._strangers = set(threading.enumerate()) - {threading.current_thread()}
        self._wake_s = {}
        self._changed = threading.Condition()
        monkeypatch.setattr(energy, "time", self)

    def perf_counter(self):
        return self.now_s

    def sleep(self, duration_s):
        me = threading.current_thread()
        with self._changed:
            wake_s = self._wake_s[me] = self.now_s + duration_s
            while self.now_s < wake_s:
                earliest_s = min(self._wake_s.values())
                if earliest_s > self.now_s and set(threading.enumerate()) - self._strangers <= set(self._wake_s):
                    self.now_s = earliest_s
                    for update in self.on_advance:
                        update()
                    self._changed.notify_all()
                else:
                    self._changed.wait(0.005)  # A thread that ends tells nobody.
            del self._wake_s[me]

    def work(self, duration_s, power_w, pause_s=0.0):
        """A call that idles for pause_s and then draws power_w for duration_s."""

        def call():
            self.sleep(pause_s)
            self._draw(power_w)
            self.sleep(duration_s)
            self._draw(self._idle_w)

        return call

    def _draw(self, power_w):
        self._steps.append((self.now_s, self.energy_j(self.now_s), power_w))

    def energy_j(self, time_s):
        start_s, before_j, power_w = self._steps[max(bisect_right(self._steps, (time_s, math.inf)) - 1, 0)]
        return before_j + power_w * (time_s - start_s)

    def counted_j(self, tick_s, lag_s=0.0):
        """What a counter shows that moves once a tick and tells of a moment lag_s earlier."""
        return self.energy_j(self.now_s // tick_s * tick_s - lag_s)

    def filtered_w(self, time_constant_s):
        """What a running average shows. With a time constant near zero, the present power."""
        shown_w = self._idle_w
        ends_s = [step[0] for step in self._steps[1:]] + [self.now_s]
        for (start_s, _, power_w), end_s in zip(self._steps, ends_s, strict=True):
            shown_w = power_w + (shown_w - power_w) * math.exp((start_s - end_s) / time_constant_s)
        return shown_w


def total(result, key):
    return sum(window[key] for window in result["windows"])


def mean_power_w(result, key="energy_j"):
    return total(result, key) / total(result, "duration_s")


def energy_per_call_j(result):
    return total(result, "energy_j") / total(result, "calls")
