"""Runs on other devices and with meters, and `bench devices`."""

import json
import sys

import numpy as np
import pytest

import effbench
from effbench.scoring import Scorer
from effbench_devices.station import Station
from tests.bench.support import bench, read_rows, small_fashion, stamps
from tests.devices import models
from tests.devices.fake_jetson import TENSORRT, pretend_jetson
from tests.devices.fake_sysfs import JETSON_POWER_W, jetson_tree, live_rapl, rapl_zone


@pytest.fixture
def sysroot(tmp_path, monkeypatch):
    monkeypatch.setenv("EFFBENCH_SYSROOT", str(tmp_path / "sysroot"))
    return tmp_path / "sysroot"


def test_a_run_on_a_jetson_has_its_precisions_power_mode_and_energy(tiny, sysroot, monkeypatch):
    pretend_jetson(monkeypatch, sysroot)

    results = effbench.run("dense", device="jetson", **tiny)

    table, watts = results.table, JETSON_POWER_W["orin-nano"]
    assert table["precision"].tolist() == ["float32", "float16", "int8"]
    assert table["runtime"].str.endswith(TENSORRT).all()
    assert table["power_mode"].notna().all()
    assert [*table["power_w"], *table["idle_power_w"]] == [pytest.approx(watts, abs=0.001)] * 6
    assert ((table["energy_low_mj"] <= table["energy_mj"]) & (table["energy_mj"] <= table["energy_high_mj"])).all()
    assert "VDD_IN" in table["energy_scope"][0]
    assert json.loads(table["provider_options"][1])["trt_fp16_enable"]
    assert "Energy per image" in (tiny["out"] / "pareto.svg").read_text()
    assert "EFFBENCH" in (tiny["out"] / "summary.md").read_text()


def test_paced_energy_is_power_times_the_frame_period_shared_over_the_batch(tmp_path, sysroot):
    with live_rapl(sysroot, watts=10):
        results = effbench.profile(models.convolutions(tmp_path / "a.onnx").path, fps=20, batch=2, quiet=True)

    (row,) = results.table.to_dict("records")
    assert (row["energy_meter"], row["fps"]) == ("rapl", 20)
    assert row["power_w"] == pytest.approx(10, rel=0.15)
    assert row["energy_mj"] == pytest.approx(10 * 50 / 2, rel=0.3)
    assert row["latency_ms"] < 25
    assert row["missed_deadlines_pct"] < 50


def test_a_file_slower_than_the_frame_rate_misses_every_deadline(tmp_path):
    slow = models.convolutions(tmp_path / "a.onnx", depth=16, width=64)
    assert effbench.profile(slow.path, fps=10_000, quiet=True).table["missed_deadlines_pct"].tolist() == [100]


def test_a_frozen_meter_gives_no_energy_and_says_why_until_it_works(tmp_path, sysroot):
    path = models.convolutions(tmp_path / "a.onnx").path
    rapl_zone(sysroot, "intel-rapl:0", "package-0", energy_uj=5)
    result = bench("profile", path, "--out", "out")
    timings = stamps(tmp_path / "out", "records/timing-*")

    assert (result.exit_code, read_rows(tmp_path / "out")[0]["energy_mj"]) == (0, "")
    assert "Energy was not measured" in result.stdout
    assert bench("profile", path, "--meter", "rapl").exit_code == 2

    with live_rapl(sysroot, watts=10):
        assert bench("profile", path, "--out", "out").exit_code == 0
    assert float(read_rows(tmp_path / "out")[0]["energy_mj"]) > 0
    assert stamps(tmp_path / "out", "records/timing-*") == timings


def test_devices_share_one_training_and_pytorch_ships_a_program(tiny, tmp_path):
    (tmp_path / "eager.toml").write_text('[[runtimes]]\nprovider = "torch-cpu"')
    effbench.run("dense", **tiny)
    checkpoints = stamps(tiny["out"], "checkpoints/*")

    table = effbench.run("dense", device=["cpu", "eager.toml"], **tiny).table

    assert stamps(tiny["out"], "checkpoints/*") == checkpoints
    assert table[["variant", "device"]].values.tolist() == [["dense", "cpu"], ["dense-int8", "cpu"], ["dense", "eager"]]
    assert table["file"][2].endswith(".pt2")
    assert table["runtime"][2].startswith("pytorch")
    assert (table["top1_pct"][2], table["speedup"][2]) == (table["top1_pct"][0], 1)


def test_a_board_is_timed_and_metered_there_and_scored_on_the_host_when_both_agree(tiny, board):
    jetson_tree(board.sysroot, "agx-orin", update_interval_ms=20)

    results = effbench.run("dense", **board.arguments, **tiny)

    table = results.table
    assert table["accuracy_device"][0] == "host"
    assert table["host"].tolist() == ["board"] * 2
    assert table["power_w"].tolist() == [pytest.approx(JETSON_POWER_W["agx-orin"], abs=0.001)] * 2
    assert "AGX Orin" in results.sections[0].setting.hardware
    assert table["top1_pct"][0] == effbench.run("dense", **tiny).table["top1_pct"][0]


def test_a_file_that_computes_differently_on_the_board_is_scored_there(tmp_path, board, monkeypatch):
    # Every process draws other numbers, so that the board and the host disagree.
    text = """net (float[N, 784] x) => (float[N, 10] y) {
        exact = MatMul (x, w)
        noise = RandomNormalLike <scale = 0.1> (exact)
        y = Add (exact, noise)
    }"""
    models.save(tmp_path / "noisy.onnx", text, w=np.eye(784, 10, -400, dtype="float32"))
    scorers, predict = [], Scorer._predict

    def watch(scorer, station: Station, **details):
        scorers.extend([] if details.get("sample") else [station.device.ssh])
        return predict(scorer, station, **details)

    monkeypatch.setattr(Scorer, "_predict", watch)
    files = [models.convolutions(tmp_path / "steady.onnx").path, "noisy.onnx"]

    table = effbench.profile(files, data=small_fashion(tmp_path / "data"), quiet=True, **board.arguments).table

    assert table["accuracy_device"].tolist() == ["host", "cpu"]
    assert scorers == [None, "board"]


def test_devices_lists_what_works_with_a_live_reading_and_a_fix_for_the_rest(tmp_path, board, monkeypatch):
    monkeypatch.setenv("EFFBENCH_HOME", str(tmp_path))
    reach = ["--ssh", "board", "--ssh-config", board.folder / "ssh_config", "--remote-python", sys.executable]
    assert bench("devices", "add", "lab", *reach, "--meter", "command:echo 4.5").exit_code == 0

    listed = {device["name"]: device for device in json.loads(bench("devices", "--json").stdout)}

    figures = {name: (device["available"], device["meter"], device["power_w"]) for name, device in listed.items()}
    assert figures["cpu"] == (True, None, None)
    assert figures["jetson"] == (False, None, None)
    assert figures["lab"] == (True, "command-sampled", 4.5)
    text = bench("devices").stdout
    assert "reads 4.5 W" in text
    assert "--host user@board" in text
