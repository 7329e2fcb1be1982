import json
import os
from types import SimpleNamespace

import pytest

from effbench_devices.worker import board
from effbench_devices.worker.board import disturbances, identify, snapshot
from tests.devices.fake_sysfs import hwmon, jetson_tree, pi_tree, program, write

CPUS = "sys/devices/system/cpu"


def across_change(root, files):
    before = snapshot(root)
    assert disturbances(before, snapshot(root)) == []
    write(root, files)
    return disturbances(before, snapshot(root))


@pytest.mark.parametrize(
    ("name", "l4t", "jetpack", "mode"),
    [
        ("nano", "32.7.1", 4, "MAXN"),
        ("xavier-nx", "35.4.1", 5, "MODE_15W_2CORE"),
        ("orin-nano", "36.4.3", 6, "15W"),
        ("agx-orin", "36.4.3", 6, "MAXN"),
    ],
)
def test_a_jetson_tells_its_release_and_the_name_of_its_power_mode(tmp_path, name, l4t, jetpack, mode):
    found = identify(jetson_tree(tmp_path, name))
    assert (found["family"], found["l4t"], found["jetpack"], found["power_mode"]) == ("jetson", l4t, jetpack, mode)
    assert found["model"].endswith(("Kit", "Super"))


def test_nvpmodel_is_asked_when_the_files_do_not_name_the_mode(tmp_path, monkeypatch):
    write(tmp_path, {"proc/device-tree/compatible": "maker,carrier\0nvidia,tegra234\0"})
    program(tmp_path, monkeypatch, "nvpmodel", "echo 'NV Fan Mode:quiet'; echo 'NV Power Mode: MAXN_SUPER'; echo 2")
    assert identify(tmp_path)["power_mode"] == "MAXN_SUPER"


def test_clocks_are_pinned_only_when_the_gpu_is_too(tmp_path):
    write(jetson_tree(tmp_path, "orin-nano") / CPUS / "cpu0/cpufreq", {"scaling_min_freq": 9, "scaling_max_freq": 9})
    write(tmp_path / "sys/class/devfreq/15340000.vic", {"min_freq": 1, "max_freq": 6})
    for min_hz, pinned in [(3, False), (6, True)]:
        write(tmp_path / "sys/class/devfreq/17000000.gpu", {"min_freq": min_hz, "max_freq": 6})
        assert identify(tmp_path)["clocks_pinned"] is pinned


def test_a_machine_that_tells_nothing_is_unknown_and_undisturbed(tmp_path):
    assert set(identify(tmp_path).values()) == {None}
    assert across_change(tmp_path, {}) == []


def test_a_snapshot_holds_the_clock_and_the_real_temperatures(tmp_path):
    for number, (name, temperature) in enumerate([("cpu", 46500), ("PMIC-Die", 100000), ("cv", -256000), ("gpu", "")]):
        write(tmp_path / f"sys/class/thermal/thermal_zone{number}", {"type": name, "temp": temperature})
    cpufreq = tmp_path / CPUS / f"cpu{min(os.sched_getaffinity(0))}/cpufreq"
    write(cpufreq, {"scaling_cur_freq": 1420800, "scaling_governor": "schedutil"})
    state = json.loads(json.dumps(snapshot(tmp_path)))
    assert state["temperatures_c"] == {"cpu": 46.5}
    assert (state["cpu_frequency_khz"], state["governor"]) == (1420800, "schedutil")


@pytest.mark.parametrize(
    ("path", "content", "word"),
    [
        ("sys/class/hwmon/hwmon1/oc3_event_cnt", "{}", "current"),
        (f"{CPUS}/cpu0/thermal_throttle/package_throttle_count", "{}", "heat"),
        ("sys/fs/cgroup/pod/cpu.stat", "nr_periods 9\nnr_throttled {}", "quota"),
        ("sys/fs/cgroup/cpu/cpu.stat", "nr_throttled {}", "quota"),
    ],
)
def test_a_throttle_counter_matters_only_when_it_rises(tmp_path, path, content, word):
    hwmon(jetson_tree(tmp_path, "orin-nano"), "soctherm_oc", {})
    write(tmp_path, {"proc/self/cgroup": "2:cpu,cpuacct:/docker/1\n0::/pod/app", path: content.format(7)})
    [sentence] = across_change(tmp_path, {path: content.format(8)})
    assert word in sentence


def test_a_jetson_that_cools_by_its_clocks_is_reported_and_its_fan_is_not(tmp_path):
    thermal = jetson_tree(tmp_path, "orin-nano") / "sys/class/thermal"
    write(thermal / "cooling_device0", {"type": "pwm-fan", "cur_state": 2})
    write(thermal / "cooling_device1", {"type": "cpufreq-cpu0", "cur_state": 0})
    [sentence] = across_change(tmp_path, {"sys/class/thermal/cooling_device1/cur_state": 3})
    assert "hot" in sentence


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("0x50000", "0x50000", []), ("0x0", "0x10000", ["voltage"]), ("0x50000", "0x50005", ["voltage", "throttled"])],
)
def test_a_pi_reports_present_and_new_throttling_but_not_old(tmp_path, monkeypatch, old, new, words):
    program(pi_tree(tmp_path), monkeypatch, "vcgencmd", f"[ $1 = get_throttled ] && cat {tmp_path}/answer")
    assert identify(tmp_path)["family"] == "raspberry-pi"
    write(tmp_path, {"answer": f"throttled={old}"})
    sentences = across_change(tmp_path, {"answer": f"throttled={new}"})
    assert all(word in sentence for word, sentence in zip(words, sentences, strict=True))


@pytest.mark.parametrize(
    ("elapsed_s", "own_s", "user_ticks", "stolen_ticks", "words"),
    [
        (10, 40, 4050, 3, []),
        (0.05, 0.05, 7, 1, []),  # Rounding to ticks alone.
        (0.05, 0.4, 48, 0, []),  # The same on eight cores.
        (0.1, 0.1, 20, 0, ["Other processes"]),
        (10, 10, 2000, 0, ["Other processes"]),
        (10, 7, 700, 300, ["virtual machine"]),
    ],
)
def test_other_load_is_told_from_our_own(tmp_path, monkeypatch, elapsed_s, own_s, user_ticks, stolen_ticks, words):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    states = []
    for share in (0, 1):
        clocks = SimpleNamespace(monotonic=(share * elapsed_s).__float__, process_time=(share * own_s).__float__)
        monkeypatch.setattr(board, "time", clocks)
        write(
            tmp_path, {"proc/stat": f"cpu  {500 + share * user_ticks} 0 90 {share}000 4 0 0 {share * stolen_ticks} 0 0"}
        )
        states.append(snapshot(tmp_path))
    assert all(word in sentence for word, sentence in zip(words, disturbances(*states), strict=True))
