import contextlib
import random
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pytest

from effbench.folder import RunFolder
from effbench.gate import checking, sequential
from effbench.records import Entry, FileRecord, Manifest, Setting, Sheet
from effbench_devices import device
from effbench_devices.station import Condition, connect
from effbench_devices.worker import timing
from tests.devices import models
from tests.devices.clock import Clock


@pytest.fixture(autouse=True)
def in_own_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (timing, sequential):
        monkeypatch.setattr(module, "time", clock)
    seeded = random.Random(0)
    monkeypatch.setattr(timing, "random", SimpleNamespace(Random=lambda: seeded))
    return clock


@pytest.fixture(scope="module")
def station():
    with connect(device.find("cpu")) as station:
        yield station


@dataclass
class Runner:
    """A real worker loads and scores the files, but a call takes the time and energy that the test gives it."""

    station: object
    clock: Clock
    costs: dict = field(default_factory=dict)
    slowdown: object = lambda now_s: 1
    warnings: list = field(default_factory=list)
    workers: int = 0

    def file(self, path, ms, mj=1, **shape):
        return self.cost(models.convolutions(Path(path), **{"seed": len(self.costs), "depth": 1, **shape}), ms, mj)

    def cost(self, file, ms, mj=1):
        self.costs[file.sha256] = (ms if callable(ms) else lambda: ms), mj
        return file.path

    def run(self, path="run", **variants_ms):
        """A run's folder, with no more than a team must keep of it. The first variant is the reference."""
        folder, entries = RunFolder(Path(path)), []
        for name, ms in variants_ms.items():
            relative = f"models/{len(entries)}.onnx"
            self.file(folder.path / relative, *(ms if isinstance(ms, tuple) else [ms]))
            unused = {"sha256": "", "size_bytes": 0, "macs": 0, "params": 0, "sparsity_pct": 0}
            slot = folder.slot(FileRecord, name=name)
            slot.write(FileRecord(variant=name, method="dense", precision="float32", path=relative, **unused))
            entries.append(Entry(file=slot.name, timing="absent"))
        blank = dict.fromkeys(["host", "gpu", "meter_name", "meter_scope", "meter_problem", "data"])
        setting = Setting(
            device="cpu", hardware="", runtime="", condition=Condition(), machine={}, identity="", **blank
        )
        folder.finish(Manifest(title="", sheets=[Sheet(setting=setting, entries=entries)]), {})
        return folder.path

    def add_meter(self):
        self.station.meter = {"name": "fake", "scope": "the board"}

    def time(self, files, condition, burst_calls=1):
        self.workers += 1
        calls = [self._call(self.costs[file.sha256][0]) for file in files]
        bursts_ns = timing.rounds(calls, None, lambda _: None, condition.threads, burst_calls)
        return {"bursts_ns": bursts_ns, "state": {}, "warnings": self.warnings}

    def energy(self, files, condition):
        self.clock.sleep(1)
        window = {"energy_j": self.costs[files[0].sha256][1] / 10, "calls": 100, "duration_s": 1}
        return {"windows": [window] * 3, "warnings": []}

    def _call(self, ms):
        return self.clock.call(lambda: round(ms() * self.slowdown(self.clock.perf_counter()) * 1e6))


@pytest.fixture
def runner(station, clock, monkeypatch):
    runner, real = Runner(station, clock), station.run

    def run(job, *arguments, **details):
        return (
            getattr(runner, job)(*arguments, **details)
            if job in ("time", "energy")
            else real(job, *arguments, **details)
        )

    monkeypatch.setattr(station, "run", run)
    monkeypatch.setattr(station, "meter", None)
    monkeypatch.setattr(station, "machine", station.machine | {"usable_cpus": 2})
    monkeypatch.setattr(checking, "connect", lambda *_: contextlib.nullcontext(station))
    return runner
