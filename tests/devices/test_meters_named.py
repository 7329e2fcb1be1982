"""The meters that a user names: hwmon sensors and commands."""

import shlex
import time
from pathlib import Path

import pytest

from effbench_devices.worker.energy import live_power_w, measure
from effbench_devices.worker.meters import MeterError, check_spec, command, open_meter
from tests.devices.fake_clock import FakeMachine, energy_per_call_j, mean_power_w
from tests.devices.fake_sysfs import hwmon, overwrite


def read_w(root, spec):
    with open_meter(spec, root, None) as meter:
        return live_power_w(meter)


def shell(script):
    return f"command:sh -c {shlex.quote(script)}"


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("spec", ["", "rapl:0", "RAPL", "hwmon", "hwmon:", "hwmon:a:", "command: ", "command:echo 'a"])
def test_a_bad_spec_lists_the_valid_forms(spec):
    with pytest.raises(MeterError, match=r"auto, rapl, nvml, jetson, pmic, hwmon:<name>.*command:"):
        check_spec(spec)


@pytest.mark.parametrize("spec", ["auto", "rapl", "jetson", "hwmon:ina226", "hwmon:a:VDD_IN", "command:./absent -x"])
def test_a_good_spec_passes_the_check_and_fails_to_open_without_its_hardware(tmp_path, spec):
    check_spec(spec)
    with pytest.raises(MeterError):
        open_meter(spec, tmp_path, None)


@pytest.mark.parametrize(
    ("name", "files", "power_w"),
    [
        ("ina226", {"power1_input": 2_500_000, "in1_input": 5000, "curr1_input": 400}, 2.5),
        ("power_meter", {"power1_average": 90_000_000, "power1_average_interval": 1000}, 90),
        ("ina219", {"in0_input": 4, "in1_input": 5000, "curr1_input": 400}, 2),
        ("powerz", {"in0_input": 5100, "in1_input": 1600, "curr1_input": -1000}, 5.1),
    ],
)
def test_hwmon_channels_are_read_in_watts(tmp_path, name, files, power_w):
    hwmon(tmp_path, "other", {"power1_input": 1})
    hwmon(tmp_path, name, files)
    assert read_w(tmp_path, f"hwmon:{name}") == pytest.approx(power_w)


def test_an_ambiguous_or_unknown_sensor_lists_choices_that_work(tmp_path):
    hwmon(tmp_path, "ina226", {"power1_input": 1_000_000})
    hwmon(tmp_path, "ina226", {"power1_input": 2_000_000})
    for spec in ("hwmon:ina226", "hwmon:ina219"):
        with pytest.raises(MeterError, match=r"hwmon:hwmon0:power1.*hwmon:hwmon1:power1"):
            read_w(tmp_path, spec)
    assert read_w(tmp_path, "hwmon:hwmon1:power1") == pytest.approx(2)


def test_an_hwmon_energy_counter_is_preferred_and_read_on_its_ticks(tmp_path, monkeypatch):
    machine = FakeMachine(monkeypatch, idle_w=1)
    counter = hwmon(tmp_path, "ina228", {"energy1_input": 0, "power1_input": 1}) / "energy1_input"
    machine.on_advance.append(lambda: overwrite(counter, round(1e6 * machine.counted_j(0.7))))
    with open_meter("hwmon:ina228", tmp_path, None) as meter:
        assert energy_per_call_j(measure(meter, machine.work(0.05, 8))) == pytest.approx(0.4, rel=0.005)
    assert meter.name == "hwmon"


def test_a_command_that_exits_is_run_again_for_each_reading(tmp_path):
    (tmp_path / "watts file").write_text("4.5")
    with open_meter(f"command:cat '{tmp_path}/watts file'", tmp_path, None) as meter:
        assert live_power_w(meter) == 4.5
        (tmp_path / "watts file").write_text("6\n")
        assert live_power_w(meter) == 6
    assert (meter.name, meter.scope) == ("command-sampled", "what cat measures")


def test_a_stream_is_started_once_and_ended_with_its_children(tmp_path, monkeypatch):
    FakeMachine(monkeypatch)
    script = f"sleep 60 & echo $$ $! >> {tmp_path}/pids; echo watts; echo nan; while echo 7.5; do sleep 0.005; done"
    with open_meter(shell(script), tmp_path, None) as meter:
        assert mean_power_w(measure(meter, None)) == pytest.approx(7.5)
    pids = (tmp_path / "pids").read_text().split()
    assert len(pids) == 2
    deadline_s = time.monotonic() + 10
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline_s
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (shell("echo no such port >&2; exit 3"), r"status 3.*no such port"),
        (shell("echo 5; exit 1"), "status 1"),
        ("command:echo 5 W", r"without a reading.*'5 W'"),
        ("command:echo $((2+3))", "without a reading"),  # No shell is involved.
    ],
)
def test_a_broken_command_is_quoted(tmp_path, spec, message):
    with pytest.raises(MeterError, match=message):
        open_meter(spec, tmp_path, None)


def test_a_stream_that_falls_silent_is_an_error(tmp_path, monkeypatch):
    script = f"while [ ! -e {tmp_path}/quiet ]; do echo 5; sleep 0.005; done; sleep 60"
    with open_meter(shell(script), tmp_path, None) as meter:
        monkeypatch.setattr(command, "_SILENCE_LIMIT_S", 0.1)
        (tmp_path / "quiet").touch()
        with pytest.raises(MeterError, match="no reading"):
            measure(meter, None)
