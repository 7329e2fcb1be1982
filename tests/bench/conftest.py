import shutil

import pytest

from effbench_devices import measuring
from tests.bench.support import bench_process, small_fashion


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch, tmp_path):
    monkeypatch.setattr(measuring, "_BUDGET_S", 0)
    monkeypatch.setattr(measuring, "_MIN_WORKERS", 3)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tiny(tmp_path):
    """Arguments for a run of a second or two."""
    return {"data": small_fashion(tmp_path / "data"), "effort": "smoke", "out": tmp_path / "out", "quiet": True}


@pytest.fixture
def no_training(monkeypatch):
    from effbench.workshop import Workshop

    monkeypatch.setattr(Workshop, "make", lambda *_, **__: pytest.fail("a training began"))


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """The main job, run once as a user would: its folder, and the finished process."""
    folder = tmp_path_factory.mktemp("smoke")
    process = bench_process("run", "--suite", "adaptive-depth", "--effort", "smoke", cwd=folder)
    assert process.returncode == 0, process.stderr
    return folder / "results" / "adaptive-depth", process


@pytest.fixture
def moved_run(smoke_run, tmp_path):
    return shutil.copytree(smoke_run[0], tmp_path / "moved")
