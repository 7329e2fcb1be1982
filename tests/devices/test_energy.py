import json
import threading
import time

import pytest

from effbench_devices.worker.energy import live_power_w, measure
from effbench_devices.worker.meters.contract import EnergyCounter, MeterError, PowerSensor, Timing
from tests.devices.fake_clock import FakeMachine, energy_per_call_j, mean_power_w, total


class Counter(EnergyCounter):
    name = "fake"
    timing = Timing(refresh_s=0.1, settle_s=0.15, window_s=0.2, poll_s=0.1)

    def __init__(self, read_j):
        self.read_j = read_j

    def read_energy_j(self):
        return {"energy_j": self.read_j()}


class Sensor(PowerSensor):
    name = "fake"
    timing = Timing(refresh_s=0.1, settle_s=0.1, window_s=10, poll_s=0.1)

    def __init__(self, read_w):
        self.read_w = read_w

    def read_power_w(self):
        return self.read_w()


@pytest.mark.parametrize("call_s", [0.0007, 0.031, 0.47, 3.3])
def test_calls_of_any_length_get_their_energy_in_every_sub_window(monkeypatch, call_s):
    machine = FakeMachine(monkeypatch, idle_w=10)
    result = measure(Counter(lambda: machine.counted_j(0.1)), machine.work(call_s, 100))
    assert json.loads(json.dumps(result)) == result
    assert len(result["windows"]) == 3
    for window in result["windows"]:
        assert window["calls"] > 1.9
        assert window["energy_j"] / window["calls"] == pytest.approx(100 * call_s, rel=0.01)


def test_idle_power_is_measured_without_calls(monkeypatch):
    machine = FakeMachine(monkeypatch, idle_w=10)
    result = measure(Counter(lambda: machine.counted_j(0.1)), None)
    assert (mean_power_w(result), total(result, "calls")) == (pytest.approx(10, rel=0.005), 0)


def test_a_cold_first_call_does_not_count_as_settling(monkeypatch):
    machine = FakeMachine(monkeypatch, idle_w=10)
    cold = [machine.work(1.0, 10)]
    warm = machine.work(0.01, 100)
    result = measure(Counter(lambda: machine.counted_j(0.1, lag_s=0.12)), lambda: (cold.pop() if cold else warm)())
    assert energy_per_call_j(result) == pytest.approx(1.0, rel=0.005)


@pytest.mark.parametrize("fps", [3, 7, 12, 24, 30])
def test_paced_frames_are_not_biased_by_slow_ticks(monkeypatch, fps):
    machine = FakeMachine(monkeypatch, idle_w=30)
    pause_s = 1 / fps - 0.004
    result = measure(Counter(lambda: machine.counted_j(0.1)), machine.work(0.004, 300, pause_s))
    assert energy_per_call_j(result) == pytest.approx(1.2 + 30 * pause_s, rel=0.015)


def test_samples_do_not_lock_on_to_one_phase_of_the_frames(monkeypatch):
    machine = FakeMachine(monkeypatch, idle_w=5)
    result = measure(Sensor(lambda: machine.filtered_w(1e-9)), machine.work(0.05, 15, pause_s=0.05))
    assert mean_power_w(result) == pytest.approx(10, rel=0.1)


def test_work_stays_on_the_calling_thread_and_never_waits_for_a_read(monkeypatch):
    machine = FakeMachine(monkeypatch)
    call, threads = machine.work(0.002, 100), set()

    def slow_read_j():
        machine.sleep(0.004)
        return machine.counted_j(0.1)

    result = measure(Counter(slow_read_j), lambda: (threads.add(threading.current_thread()), call()))
    assert threads == {threading.current_thread()}
    assert total(result, "calls") / total(result, "duration_s") == pytest.approx(500)


def test_a_tick_that_was_seen_late_is_not_used_as_an_edge(monkeypatch):
    machine = FakeMachine(monkeypatch, idle_w=100)

    def stalling_read_j():
        if 0.39 < machine.now_s < 0.4:
            machine.sleep(0.08)
        return machine.counted_j(0.1)

    result = measure(Counter(stalling_read_j), None)
    assert [window["energy_j"] / window["duration_s"] for window in result["windows"]] == pytest.approx(
        [100] * 3, rel=0.01
    )
    assert result["warnings"] == []


def test_a_counter_that_is_always_read_late_is_marked(monkeypatch):
    machine = FakeMachine(monkeypatch, idle_w=100)
    [warning] = measure(Counter(lambda: (machine.sleep(0.07), machine.counted_j(0.1))[1]), None)["warnings"]
    assert "promptly" in warning


@pytest.mark.parametrize(
    "fault", [lambda joules: min(joules, 50), lambda joules: joules % 55], ids=["freezes", "is reset"]
)
def test_a_counter_that_fails_within_the_window_is_an_error(monkeypatch, fault):
    machine = FakeMachine(monkeypatch)
    with pytest.raises(MeterError, match="frozen"):
        measure(Counter(lambda: fault(machine.counted_j(0.1))), machine.work(0.05, 100))


def test_a_sensor_stuck_at_zero_is_an_error_and_one_stuck_elsewhere_is_marked(monkeypatch):
    FakeMachine(monkeypatch)
    with pytest.raises(MeterError, match="frozen"):
        measure(Sensor(lambda: 0.0), None)
    with pytest.raises(MeterError, match="frozen"):
        live_power_w(Sensor(lambda: 0.0))
    [warning] = measure(Sensor(lambda: 150.0), None)["warnings"]
    assert "never changed" in warning


def test_failing_work_ends_the_window_at_once_and_leaves_no_thread():
    threads, start_s, durations_s = set(threading.enumerate()), time.monotonic(), [0.001] * 20
    with pytest.raises(IndexError):
        measure(Sensor(lambda: 5.0), lambda: time.sleep(durations_s.pop()))
    assert set(threading.enumerate()) <= threads
    assert time.monotonic() - start_s < Sensor.timing.window_s
