from pathlib import Path

from tests.devices.fake_sysfs import jetson_tree

TENSORRT, CUDA = "TensorrtExecutionProvider", "CUDAExecutionProvider"


def pretend_jetson(monkeypatch, root, listed=(TENSORRT, CUDA), working=(TENSORRT, CUDA), board="orin-nano"):
    """Workers started from now on find a Jetson's files, and GPU providers that compute on the CPU."""
    jetson_tree(root, board, update_interval_ms=20)
    monkeypatch.setenv("EFFBENCH_SYSROOT", str(root))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "fake_gpu"))
    monkeypatch.setenv("FAKE_GPU_LISTED", " ".join(listed))
    monkeypatch.setenv("FAKE_GPU_WORKING", " ".join(working))
