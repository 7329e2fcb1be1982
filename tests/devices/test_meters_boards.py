import pytest

from effbench_devices.worker.energy import live_power_w, measure
from effbench_devices.worker.meters import MeterError, open_meter
from tests.devices.fake_clock import FakeMachine, energy_per_call_j, mean_power_w
from tests.devices.fake_nvml import FakeGpu, install_gpus
from tests.devices.fake_sysfs import (
    JETSON_POWER_W,
    hwmon,
    ina3221,
    ina3221x,
    jetson_tree,
    overwrite,
    pi_tree,
    program,
)

PMIC_ANSWER = """
   3V3_SYS_A current(1)=0.10000000A
  VDD_CORE_A current(7)=1.50000000A
      HDMI_A current(22)=0.02000000A
   3V3_SYS_V volt(9)=3.30000000V
  VDD_CORE_V volt(15)=0.90000000V
      HDMI_V volt(23)=5.00000000V
     EXT5V_V volt(24)=5.10000000V
"""


def read(root, spec="jetson"):
    with open_meter(spec, root, None) as meter:
        return live_power_w(meter), meter.scope


@pytest.mark.parametrize(("board", "power_w"), JETSON_POWER_W.items())
def test_a_jetson_is_measured_by_its_rails_though_nvml_lists_its_gpu(tmp_path, monkeypatch, board, power_w):
    FakeMachine(monkeypatch)
    install_gpus(monkeypatch, [FakeGpu()])
    with open_meter("auto", jetson_tree(tmp_path, board), 0) as meter:
        assert mean_power_w(measure(meter, None)) == pytest.approx(power_w, abs=0.001)
    assert meter.name == "ina3221"


def test_the_input_rail_already_holds_the_others(tmp_path):
    ina3221x(tmp_path, "6-0040", {"POM_5V_IN": 5000, "POM_5V_GPU": 2000, "POM_5V_CPU": 1000})
    assert read(tmp_path) == (5.0, "module input (POM_5V_IN)")


def test_agx_orin_adds_three_rails_and_not_the_memory_rail_again(tmp_path):
    ina3221(tmp_path, "1-0040", [("VDD_GPU_SOC", 20000, 300), ("VDD_CPU_CV", 20000, 100), ("VIN_SYS_5V0", 5000, 800)])
    ina3221(tmp_path, "1-0041", [("NC", 5000, 90), ("VDDQ_VDD2_1V8AO", 5000, 200), ("NC", 5000, 90)])
    assert read(tmp_path) == (pytest.approx(12), "module rails (VDD_GPU_SOC + VDD_CPU_CV + VIN_SYS_5V0)")


def test_agx_xavier_adds_the_rails_of_both_chips(tmp_path):
    ina3221x(tmp_path, "1-0040", {"GPU": 1000, "CPU": 2000, "SOC": 500})
    ina3221x(tmp_path, "1-0041", {"CV": 100, "VDDRQ": 200, "SYS5V": 1200})
    assert read(tmp_path)[0] == pytest.approx(5)


def test_thor_prefers_the_module_rails_and_never_adds_the_carrier_to_them(tmp_path):
    files = {"label": "VIN", "power1_input": 20_280_000, "in1_input": 28000, "curr1_input": 700}
    hwmon(tmp_path, "ina238", files, "sys/bus/i2c/devices/2-0044")
    assert read(tmp_path) == (pytest.approx(20.28), "module and carrier board (VIN)")
    ina3221(tmp_path, "2-0040", [("VDD_GPU", 20000, 100), ("VDD_CPU_SOC_MSS", 20000, 300), ("VIN_SYS_5V0", 5000, 800)])
    assert read(tmp_path)[0] == pytest.approx(12)


def test_unknown_rails_get_no_total_but_can_be_named(tmp_path):
    ina3221(tmp_path, "1-0040", [("VDD_NEW", 5000, 1000), ("VDD_IN_AUX", 5000, 200), None])
    with pytest.raises(MeterError, match=r"VDD_NEW, VDD_IN_AUX.*hwmon:ina3221:<rail>"):
        read(tmp_path)
    assert read(tmp_path, "hwmon:ina3221:VDD_NEW")[0] == pytest.approx(5)


@pytest.mark.parametrize("interval_ms", [430, 1500])
def test_the_filter_of_the_monitor_is_waited_out(tmp_path, monkeypatch, interval_ms):
    machine = FakeMachine(monkeypatch, idle_w=4)
    current = ina3221(tmp_path, "1-0040", [("VDD_IN", 5000, 800)], interval_ms) / "curr1_input"
    machine.on_advance.append(lambda: overwrite(current, round(200 * machine.filtered_w(interval_ms / 1e3))))
    with open_meter("jetson", tmp_path, None) as meter:
        result = measure(meter, machine.work(0.25, 12))
    assert energy_per_call_j(result) == pytest.approx(3.0, rel=0.002)
    assert result["warnings"] == []


def test_a_pi_5_adds_its_rails_paired_by_name(tmp_path, monkeypatch):
    FakeMachine(monkeypatch)
    program(tmp_path, monkeypatch, "vcgencmd", f"[ $1 = pmic_read_adc ] && echo '{PMIC_ANSWER}'")
    with open_meter("auto", pi_tree(tmp_path), None) as meter:
        assert mean_power_w(measure(meter, None)) == pytest.approx(0.33 + 1.35 + 0.1)
    assert meter.name == "pmic-sampled"


def test_a_pi_4_is_told_that_it_has_no_pmic_meter(tmp_path, monkeypatch):
    program(tmp_path, monkeypatch, "vcgencmd", """echo 'error=1 error_msg="Command not registered"'; exit 1""")
    with pytest.raises(MeterError, match=r"Command not registered.*Raspberry Pi 5"):
        open_meter("pmic", pi_tree(tmp_path, "Raspberry Pi 4 Model B"), None)
