import os
import statistics
import time

import pytest

from effbench_devices.worker.energy import live_power_w, measure
from effbench_devices.worker.meters import MeterError, open_meter
from tests.devices.fake_clock import FakeMachine, energy_per_call_j, mean_power_w
from tests.devices.fake_sysfs import live_rapl, overwrite, rapl_zone, write


def advancing_zone(machine, root, zone, name, share=1.0, start_uj=0, range_uj=10**12):
    counter = rapl_zone(root, zone, name, start_uj, range_uj)
    machine.on_advance.append(
        lambda: overwrite(counter, (start_uj + round(share * 1e6 * machine.counted_j(1 / 1024))) % range_uj)
    )


def test_a_wrap_adds_the_range_of_the_counter(tmp_path):
    counter = rapl_zone(tmp_path, "intel-rapl:0", "package-0", 262140000000)
    with open_meter("rapl", tmp_path, None) as meter:
        overwrite(counter, 6671150)
        assert meter.read_energy_j() == {"energy_j": 10.0}


def test_no_energy_is_lost_when_the_counter_wraps_several_times_in_a_sub_window(tmp_path, monkeypatch):
    machine = FakeMachine(monkeypatch)
    advancing_zone(machine, tmp_path, "intel-rapl:0", "package-0", start_uj=60_000_000, range_uj=100_000_000)
    with open_meter("rapl", tmp_path, None) as meter:
        result = measure(meter, machine.work(2.5, 50))
    assert [window["energy_j"] for window in result["windows"]] == pytest.approx([250] * 3, rel=0.001)


def test_overlapping_zones_are_counted_once(tmp_path, monkeypatch):
    machine = FakeMachine(monkeypatch, idle_w=1)
    for zone, name, watts in [
        ("intel-rapl:0", "package-0", 20),
        ("intel-rapl:0:0", "core", 12),
        ("intel-rapl:0:1", "uncore", 1),
        ("intel-rapl:0:2", "dram", 3),
        ("intel-rapl:1", "psys", 35),
        ("intel-rapl-mmio:0", "package-0", 20),
        ("intel-rapl/intel-rapl:0", "package-0", 20),
    ]:
        advancing_zone(machine, tmp_path, zone, name, watts)
    with open_meter("auto", tmp_path, None) as meter:
        result = measure(meter, None)
    assert (meter.name, meter.scope) == ("rapl", "CPU package and memory")
    powers_w = [mean_power_w(result, key) for key in ("energy_j", "memory_j", "platform_j")]
    assert powers_w == pytest.approx([23, 3, 35], rel=0.005)


@pytest.mark.parametrize(
    ("vendor", "zones", "counted"),
    [
        ("GenuineIntel", {"intel-rapl:0": "package-0", "intel-rapl:a": "package-1"}, 2),
        ("GenuineIntel", {"intel-rapl:0": "package-0-die-0", "intel-rapl:1": "package-0-die-1"}, 2),
        ("AuthenticAMD", {"intel-rapl:0": "package-0-die-0", "intel-rapl:1": "package-0-die-1"}, 1),
        ("GenuineIntel", {"intel-rapl-mmio:0": "package-0"}, 1),
    ],
)
def test_every_distinct_package_counter_is_added(tmp_path, vendor, zones, counted):
    write(tmp_path, {"proc/cpuinfo": f"vendor_id\t: {vendor}"})
    counters = [rapl_zone(tmp_path, zone, name) for zone, name in zones.items()]
    with open_meter("rapl", tmp_path, None) as meter:
        for counter in counters:
            overwrite(counter, 1_000_000)
        assert (meter.scope, meter.read_energy_j()) == ("CPU package", {"energy_j": counted})


def test_a_forbidden_counter_names_the_file_and_the_fix(tmp_path, monkeypatch):
    counter = rapl_zone(tmp_path, "intel-rapl:0", "package-0")
    real_open = os.open

    def guarded_open(path, *arguments, **options):
        if path == counter:
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", guarded_open)
    with pytest.raises(MeterError, match="chmod") as raised:
        open_meter("auto", tmp_path, None)
    assert str(counter) in str(raised.value)


def test_a_frozen_counter_is_an_error(tmp_path, monkeypatch):
    machine = FakeMachine(monkeypatch)
    rapl_zone(tmp_path, "intel-rapl:0", "package-0", 123456)
    with open_meter("rapl", tmp_path, None) as meter:
        with pytest.raises(MeterError, match="frozen"):
            measure(meter, machine.work(0.1, 50))
        with pytest.raises(MeterError, match="frozen"):
            live_power_w(meter)


def test_a_window_takes_a_third_of_a_second(tmp_path, monkeypatch):
    machine = FakeMachine(monkeypatch, idle_w=5)
    advancing_zone(machine, tmp_path, "intel-rapl:0", "package-0")
    with open_meter("rapl", tmp_path, None) as meter:
        result = measure(meter, machine.work(0.004, 30))
    assert energy_per_call_j(result) == pytest.approx(0.12, rel=0.002)
    assert machine.now_s < 0.35


@pytest.mark.parametrize("fps", [5, 24])
def test_each_sub_window_holds_whole_frames(tmp_path, monkeypatch, fps):
    machine = FakeMachine(monkeypatch, idle_w=2)
    advancing_zone(machine, tmp_path, "intel-rapl:0", "package-0")
    pause_s = 1 / fps - 0.005
    with open_meter("rapl", tmp_path, None) as meter:
        result = measure(meter, machine.work(0.005, 40, pause_s))
    for window in result["windows"]:
        assert window["energy_j"] / window["calls"] == pytest.approx(0.2 + 2 * pause_s, rel=0.03)


def test_a_counter_that_advances_in_real_time_gives_its_power(tmp_path):
    with live_rapl(tmp_path, 40), open_meter("auto", tmp_path, None) as meter:
        results = [measure(meter, lambda: time.sleep(0.001)) for _ in range(3)]
    # On a busy machine the writer can be late with a tick.
    assert statistics.median(map(mean_power_w, results)) == pytest.approx(40, rel=0.2)
