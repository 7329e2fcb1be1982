"""The choice of runtime, and the refusal of every fall-back to the CPU."""

from dataclasses import replace

import onnxruntime
import pytest
import torch

from effbench_devices import device
from effbench_devices.device import Runtime
from effbench_devices.errors import DeviceError, JobFailedError
from effbench_devices.station import Condition, connect
from tests.devices import models
from tests.devices.fake_jetson import CUDA, TENSORRT, pretend_jetson


@pytest.mark.parametrize(
    ("working", "provider", "precisions"),
    [((TENSORRT, CUDA), TENSORRT, ("float32", "float16", "int8")), ((CUDA,), CUDA, ("float32", "float16"))],
)
def test_the_best_provider_that_really_starts_is_chosen(monkeypatch, tmp_path, working, provider, precisions):
    pretend_jetson(monkeypatch, tmp_path, working=working)
    with connect(device.find("jetson")) as station:
        probe = station.run("probe", [models.convolutions(tmp_path / "a.onnx")])

    assert (station.runtime.provider, station.runtime.precisions) == (provider, precisions)
    assert station.int8_scheme == "s8s8-symmetric"
    assert probe["provider_options"]["trt_cuda_graph_enable" if provider == TENSORRT else "enable_cuda_graph"]
    assert probe["copy_ms"] > 0


def test_a_listed_provider_that_does_not_start_is_an_error_naming_both(monkeypatch, tmp_path):
    pretend_jetson(monkeypatch, tmp_path, working=())
    message = "CUDAExecutionProvider did not start, and ONNX Runtime chose CPUExecutionProvider"
    with pytest.raises(DeviceError, match=message), connect(device.find("jetson")):
        pass


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_pytorch_is_tried_where_no_gpu_provider_is_installed(monkeypatch, tmp_path):
    pretend_jetson(monkeypatch, tmp_path, listed=())
    with pytest.raises(DeviceError, match=r"PyTorch .* finds no CUDA device 0"), connect(device.find("jetson")):
        pass


@pytest.mark.skipif(
    "AzureExecutionProvider" not in onnxruntime.get_available_providers(), reason="needs the stock wheel"
)
def test_a_provider_that_starts_but_leaves_the_work_to_the_cpu_is_an_error(tmp_path):
    # This one starts anywhere, and takes no node of an ordinary graph.
    idle = replace(device.find("cpu"), runtimes=(Runtime(provider="AzureExecutionProvider"),))
    with (
        connect(idle) as station,
        pytest.raises(JobFailedError, match=r"cannot run (Conv|MatMul), which fell back to the CPU"),
    ):
        station.run("probe", [models.convolutions(tmp_path / "a.onnx")])


def test_each_file_and_batch_size_keeps_an_engine_of_its_own(monkeypatch, tmp_path):
    pretend_jetson(monkeypatch, tmp_path)
    monkeypatch.setenv("EFFBENCH_HOME", str(tmp_path))
    a, b = (models.convolutions(tmp_path / f"{seed}.onnx", seed=seed) for seed in range(2))
    with connect(device.find("jetson")) as station:
        folder_counts = []
        for file, batch in [(a, 1), (a, 1), (a, 2), (b, 1)]:
            full = station.run("probe", [file], Condition(batch=batch))["provider_options"]
            folder_counts.append(len(list(tmp_path.glob("cache/worker/*/engine"))))
        half = station.run("probe", [replace(b, precision="float16")])["provider_options"]

    assert folder_counts == [1, 1, 2, 3]
    assert str(tmp_path) not in str(full)
    assert (half["trt_fp16_enable"], full["trt_fp16_enable"]) == (True, False)


def test_a_tensorrt_that_cannot_capture_or_place_a_graph_says_so(monkeypatch, tmp_path):
    pretend_jetson(monkeypatch, tmp_path)
    monkeypatch.setenv("FAKE_GPU_OLD", "1")
    insistent = Runtime(provider=TENSORRT, options={"trt_cuda_graph_enable": True})
    with connect(replace(device.find("jetson"), runtimes=(insistent,))) as station:
        probe = station.run("probe", [models.convolutions(tmp_path / "a.onnx")])

    assert "trt_cuda_graph_enable" not in probe["provider_options"]
    assert probe["warnings"] == [f"{TENSORRT} left part of the work to {CUDA}."]


def test_a_board_added_without_a_kind_is_measured_as_what_it_is(monkeypatch, tmp_path):
    pretend_jetson(monkeypatch, tmp_path)
    with connect(device.Device(name="mine")) as station:
        assert station.runtime.provider == TENSORRT


@pytest.mark.parametrize("name", ["jetson", "raspberry-pi"])
def test_a_board_that_is_not_at_hand_says_how_to_reach_one(name):
    with pytest.raises(DeviceError, match="--host user@board"), connect(device.find(name)):
        pass
