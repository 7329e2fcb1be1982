import os
import sys

import pynvml
import pytest

from effbench_devices.worker.energy import live_power_w, measure
from effbench_devices.worker.meters import MeterError, open_meter
from effbench_devices.worker.meters.nvml import describe_gpu
from tests.devices.fake_clock import FakeMachine, energy_per_call_j, mean_power_w
from tests.devices.fake_nvml import FakeGpu, install_gpus
from tests.devices.fake_sysfs import rapl_zone, write


def counting_gpu(machine, share=1.0, read_s=0.004, **traits):
    """Like an H100: the counter ticks every 100 ms, and a read is slow."""

    def energy_mj():
        machine.sleep(read_s / 2)
        counted_j = machine.counted_j(0.1, lag_s=0.03)
        machine.sleep(read_s / 2)
        return 5e9 + share * 1e3 * counted_j

    return FakeGpu(energy_mj, **traits)


def measure_gpu(root, work):
    with open_meter("auto", root, 0) as meter:
        return measure(meter, work)


@pytest.mark.parametrize("phase_s", [0.0, 0.037, 0.081])
def test_calls_far_shorter_than_a_tick_are_measured_within_a_second(tmp_path, monkeypatch, phase_s):
    machine = FakeMachine(monkeypatch, idle_w=70)
    install_gpus(monkeypatch, [counting_gpu(machine)])
    machine.sleep(phase_s)
    result = measure_gpu(tmp_path, machine.work(0.002, 200))
    assert energy_per_call_j(result) == pytest.approx(0.4, rel=0.01)
    assert result["warnings"] == []
    assert machine.now_s - phase_s < 0.9


def test_the_gpu_that_cuda_uses_is_the_one_measured(tmp_path, monkeypatch):
    machine = FakeMachine(monkeypatch, idle_w=1)
    gpus = [counting_gpu(machine, watts) for watts in (50, 60, 300, 70)]
    library = install_gpus(monkeypatch, gpus)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    with open_meter("auto", tmp_path, 0) as meter:
        assert mean_power_w(measure(meter, None)) == pytest.approx(300, rel=0.01)
        assert live_power_w(meter) == pytest.approx(300, rel=0.05)
    assert (meter.name, meter.scope) == ("nvml", f"GPU board: Fake GPU, GPU-{gpus[2].id}")
    assert describe_gpu(0) == {"name": "Fake GPU", "uuid": f"GPU-{gpus[2].id}", "driver": "550.54"}
    assert library.users == 0
    with pytest.raises(MeterError, match="cuda:1"):
        describe_gpu(1)


def test_a_gpu_is_still_known_when_nvml_is_missing(monkeypatch):
    install_gpus(monkeypatch, [gpu := FakeGpu()])
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert describe_gpu(0)["uuid"] == f"GPU-{gpu.id}"


def test_a_gpu_without_a_counter_is_sampled_after_its_average_has_caught_up(tmp_path, monkeypatch):
    machine = FakeMachine(monkeypatch, idle_w=30)
    last_second = FakeGpu(
        power_mw=lambda: 1e3 * (machine.energy_j(machine.now_s) - machine.energy_j(machine.now_s - 1))
    )
    install_gpus(monkeypatch, [last_second])
    with open_meter("auto", tmp_path, 0) as meter:
        assert mean_power_w(measure(meter, machine.work(0.1, 150))) == pytest.approx(150, rel=0.001)
    assert meter.name == "nvml-sampled"


def test_a_gpu_without_power_readings_is_never_replaced_by_rapl(tmp_path, monkeypatch):
    rapl_zone(tmp_path, "intel-rapl:0", "package-0")
    library = install_gpus(monkeypatch, [FakeGpu()])
    with pytest.raises(MeterError, match="neither energy nor power"):
        open_meter("auto", tmp_path, 0)
    assert library.users == 0


def test_missing_bindings_name_the_package(tmp_path, monkeypatch):
    install_gpus(monkeypatch, [FakeGpu()])
    monkeypatch.setitem(sys.modules, "pynvml", None)
    with pytest.raises(MeterError, match="nvidia-ml-py"):
        open_meter("nvml", tmp_path, 0)


def test_a_gpu_lost_in_the_window_is_an_error(tmp_path, monkeypatch):
    machine = FakeMachine(monkeypatch)

    def energy_mj():
        if machine.now_s > 0.4:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return 1e3 * machine.counted_j(0.1)

    install_gpus(monkeypatch, [FakeGpu(energy_mj)])
    with pytest.raises(MeterError, match="GPU is lost"):
        measure_gpu(tmp_path, machine.work(0.02, 100))


@pytest.mark.parametrize(
    ("reasons", "word"), [(0x4, "power limit"), (0x40, "heat"), (0x80, "protection"), (0x1 | 0x2 | 0x4000, None)]
)
def test_throttling_in_part_of_the_window_is_reported(tmp_path, monkeypatch, reasons, word):
    machine = FakeMachine(monkeypatch, idle_w=70)
    install_gpus(monkeypatch, [counting_gpu(machine, throttle_reasons=lambda: reasons * (0.5 < machine.now_s < 0.7))])
    warnings = measure_gpu(tmp_path, None)["warnings"]
    assert [word in warning for warning in warnings] == ([True] if word else [])


@pytest.mark.parametrize(
    ("traits", "word"),
    [
        ({"pids": [os.getpid(), 10**8]}, "Other processes"),
        ({"pids": [os.getpid(), 10**7]}, None),  # The parent, which trained the model.
        ({"pids": [10**8]}, None),  # This process, as a container's host knows it.
        ({"pids": [10**8, 10**8 + 1]}, "Other processes"),
        ({"mig": True}, "MIG"),
    ],
)
def test_others_on_the_gpu_are_reported(tmp_path, monkeypatch, traits, word):
    write(tmp_path, {f"proc/{os.getpid()}/stat": f"{os.getpid()} (a) b) S {10**7} 1"})
    install_gpus(monkeypatch, [counting_gpu(FakeMachine(monkeypatch, idle_w=70), **traits)])
    warnings = measure_gpu(tmp_path, None)["warnings"]
    assert [word in warning for warning in warnings] == ([True] if word else [])
