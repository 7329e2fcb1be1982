"""The jobs that the host can ask for. Each runs in a process of its own."""

from __future__ import annotations

import gc
import hashlib
import json
import mmap
import os
import random
import re
import resource
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any, Callable

import numpy as np

from . import board, energy, machine, runtimes, timing
from .errors import JobError
from .lock import machine_lock
from .meters import Meter, MeterError, open_meter
from .meters.nvml import describe_gpu
from .store import Store
from .supervisor import Status
from .wire import Message

_HEAVY_OPERATORS = re.compile("Conv|Gemm|MatMul")
_INTEGER_CONVOLUTIONS = ("QLinearConv", "ConvInteger")
_SCORED_VALUES_PER_CALL = 50_000  # Of input. Larger batches fall out of a processor's cache.
_GPU_SCORING_BATCH = 64
_PROFILED_CALLS = 20
_COPY_BURST_NS = 50_000_000


class Job:
    def __init__(self, request: Message, store: Store, status: Status) -> None:
        self._request, self._store, self._status = request, store, status
        self._setup = runtimes.Setup(**request["setup"])
        self._on_gpu = self._setup.provider in runtimes.GPU_PROVIDERS
        self._cpus = machine.pin(self._setup.threads)

    def runtime(self) -> Message | None:
        """Whether the runtime works here, on which GPU, and the memory that it takes by itself."""
        before_mb = _peak_resident_mb()
        # A Jetson has one GPU, which its model names, and may lack NVML.
        discrete = self._on_gpu and board.family(machine.sysroot()) != "jetson"
        gpu = describe_gpu(self._setup.gpu_index) if discrete else None
        facts = runtimes.try_out(self._setup)
        return facts and {**facts, "gpu": gpu, "memory_mb": _peak_resident_mb() - before_mb}

    def meter(self) -> Message:
        with self._meter() as meter:
            return {"name": meter.name, "scope": meter.scope, "power_w": energy.live_power_w(meter)}

    def signature(self) -> Message:
        return self._load(0, 1).signature._asdict()

    def probe(self) -> Message:
        """Run one file alone."""
        before_mb = _peak_resident_mb()
        runner, images, bound = self._start(0)
        peak_memory_mb = _peak_resident_mb() - before_mb
        quantized = not self._request["files"][0]["precision"].startswith("float")
        accelerated = self._setup.provider not in (runtimes.CPU, *runtimes.TORCH_PROVIDERS)
        layers = runner.layers(images, 1) if quantized or accelerated else []
        strays = {
            layer["provider"]: layer["op"]
            for layer in layers
            if layer["provider"] != self._setup.provider and _HEAVY_OPERATORS.search(layer["op"])
        }
        if runtimes.CPU in strays:
            raise JobError(f"{self._setup.provider} cannot run {strays[runtimes.CPU]}, which fell back to the CPU.")
        integer = [layer["op"] in _INTEGER_CONVOLUTIONS for layer in layers if "Conv" in layer["op"]]
        return {
            "peak_memory_mb": peak_memory_mb,
            "available_memory_mb": _available_mb(),
            "copy_ms": bound.copy and median(timing.burst(bound.copy, _COPY_BURST_NS)) / 1e6,
            "provider_options": bound.options,
            "integer_convs_pct": 100 * sum(integer) / len(integer) if quantized and integer else None,
            "warnings": [f"{self._setup.provider} left part of the work to {other}." for other in strays],
            "cpus": self._cpus,
        }

    def time(self) -> Message:
        count = len(self._request["files"])
        # Where a file lands in memory changes its speed, so the order of loading is shuffled too.
        calls = {index: self._start(index)[2].call for index in random.Random().sample(range(count), count)}
        machine.keep_threads_apart(self._setup.threads)
        before = board.snapshot(machine.sysroot())
        in_order, burst_calls = [calls[index] for index in range(count)], self._request.get("burst_calls", 1)
        fps, share = self._request["fps"], self._request.get("share", 1.0)
        bursts_ns = timing.rounds(in_order, fps, self._status.set, self._setup.threads, burst_calls, share)
        after = board.snapshot(machine.sysroot())
        return {"bursts_ns": bursts_ns, "state": after, "warnings": board.disturbances(before, after)}

    def energy(self) -> Message:
        """A sustained window of one file, or of idling if there is none. `window_s` lengthens its parts."""
        work = self._sustained_work() if self._request["files"] else None
        with self._meter() as meter:
            meter.timing = replace(meter.timing, window_s=max(meter.timing.window_s, self._request.get("window_s", 0)))
            before = board.snapshot(machine.sysroot())
            measured = energy.measure(meter, work)
            measured["warnings"] += board.disturbances(before, board.snapshot(machine.sysroot()))
        return measured

    def layers(self) -> list[Message]:
        runner, images, _ = self._start(0)
        return runner.layers(images, _PROFILED_CALLS)

    def predict(self) -> Message:
        """The first file's top class for each image of the second, and if asked all its scores.

        `labels` are those of the first images, whose difficulty is 1 - softmax(scores)[label].
        """
        pixels = np.load(self._request["files"][1]["path"], mmap_mode="r")
        pages: Any = pixels.base
        batch = _GPU_SCORING_BATCH if self._on_gpu else max(1, _SCORED_VALUES_PER_CALL // pixels[0].size)
        runner = self._load(0, batch)
        batch = runner.signature.batch or batch
        classes: list[int] = []
        labels, difficulties = self._request["labels"], []
        kept: list[list[float]] = []
        for start in range(0, len(pixels), batch):
            # The last batch is filled up from the start: a new shape would be refused, or would need a new engine.
            chunk = pixels[np.arange(start, start + batch) % len(pixels)]
            pages.madvise(mmap.MADV_DONTNEED)  # Otherwise the whole file ends up in this process's memory.
            scores = runner.predict(runner.signature.prepare(chunk, self._request["preprocessing"]))
            scores = scores.reshape(batch, -1)[: len(pixels) - start]
            if scores.shape[1] != self._request["class_count"]:
                raise JobError(
                    f"The file scores {scores.shape[1]} classes, and the data has {self._request['class_count']}. "
                    "Give the --data that it was trained for, or the names of its outputs with --classes."
                )
            if np.isnan(scores).any():
                raise JobError("The file's outputs are not numbers. Check --scale, --mean and --std.")
            classes += scores.argmax(axis=1).tolist()
            wanted = labels[start : start + batch]
            odds = np.exp(scores.astype(np.float32) - scores.max(axis=1, keepdims=True))[: len(wanted)]
            difficulties += (1 - odds[np.arange(len(wanted)), wanted] / odds.sum(axis=1)).tolist()
            kept += scores.tolist() if self._request["keep_scores"] else []
            self._status.set(0)
        return {"classes": classes, "scores": kept, "difficulties": difficulties}

    def _load(self, index: int, batch: int) -> runtimes.Runner:
        file = self._request["files"][index]
        setup = self._setup._replace(precision=file["precision"])
        building = setup.provider == runtimes.TENSORRT
        if building:
            # TensorRT reuses a stale engine without asking, so each gets a folder named for all that it depends on.
            runtime = [self._request["runtime"]["version"], self._request["runtime"]["gpu"]]
            engine = [file["key"], batch, self._request["resolution"], setup.options, runtime]
            keys = [hashlib.sha256(json.dumps(identity).encode()).hexdigest() for identity in (engine, runtime)]
            keep = [*keys, *(other["key"] for other in self._request["files"])]
            engine_folder, tactics_folder = (self._store.scratch(key, keep) for key in keys)
            setup = setup._replace(engine_folder=engine_folder, tactics_folder=tactics_folder)
        self._status.set(index, "building" if building else "running")
        return runtimes.load(file["path"], setup)

    def _start(self, index: int) -> tuple[runtimes.Runner, Any, runtimes.Bound]:
        runner = self._load(index, self._request["batch"])
        shape = runner.signature.shape(self._request["batch"], self._request["resolution"])
        images = runner.signature.prepare(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8), None)
        bound = runner.bind(images)
        timing.warm_up(bound.call)
        self._status.set(index)
        return runner, images, bound

    def _sustained_work(self) -> Callable[[], None]:
        call = self._start(0)[2].call
        pacer = timing.Pacer(self._request["fps"]) if self._request["fps"] else None

        def work() -> None:
            if pacer:
                pacer.wait()
            call()
            self._status.set(0)

        return work

    def _meter(self) -> Meter:
        return open_meter(self._request["meter"], machine.sysroot(), self._setup.gpu_index if self._on_gpu else None)


def run(request: Message, store: Store, status: Status) -> object:
    gc.disable()  # A collection would land in some call's time, and the process is short-lived.
    name = request["job"]
    job = getattr(Job(request, store, status), name)
    try:
        if name in ("runtime", "meter"):  # Too light to disturb a timing.
            return job()
        with machine_lock(name not in ("signature", "predict"), on_wait=lambda: status.set(phase="waiting")):
            status.set()
            return job()
    except MeterError as error:
        raise JobError(str(error)) from error


def _peak_resident_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1e-6 if sys.platform == "darwin" else 1024e-6)


def _available_mb() -> float:
    if sys.platform == "darwin":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2e6
    return int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) * 1024e-6
