"""Runs with invented figures, written as real records: for known answers, and for sizes that would take hours."""

from dataclasses import dataclass, field

import numpy as np

from effbench.folder import RunFolder
from effbench.records import (
    AccuracyRecord,
    ClassesRecord,
    EnergyRecord,
    Entry,
    FileRecord,
    Hits,
    Manifest,
    Setting,
    Sheet,
)
from effbench_devices.measuring import Timing
from effbench_devices.station import Condition
from tests.devices import models

CHAINS = [
    f"{first}{rest}"
    for first in ("adaptive-depth", "once-for-all")
    for rest in ("", "+pruning", "+quantization", "+pruning+quantization")
] + ["pruning", "quantization", "pruning+quantization"]


@dataclass
class Variant:
    name: str
    latency_ms: float
    test_pct: float = 90
    validation_pct: float | None = None  # As on the test images.
    energy_mj: float | None = None
    spread: float = 0.01  # Of its time and energy, between workers.
    method: str = "pruning"
    precision: str = "float32"
    size_bytes: int = 100_000
    macs: int | None = None
    memory_mb: float = 20
    resolution: tuple[int, int] | None = None
    lost_class: int | None = None
    starts_pct: list[float] = field(default_factory=list)


def dense(latency_ms=10, **figures):
    return Variant("dense", latency_ms, method="dense", **figures)


def write_run(path, variants, devices=("cpu",), batches=(1,), *, labels=None, names=None, timed=(6, 6, 12), **manifest):
    """The first variant is the reference. `timed` is the workers, their rounds, and the calls in each."""
    folder, rng = RunFolder(path), np.random.default_rng(0)
    labels = np.arange(1000) % 10 if labels is None else labels
    hardness = rng.permutation(len(labels)) / len(labels)

    def stored(record):
        slot = folder.slot(type(record), number=rng.random())
        slot.write(record)
        return slot.name

    def scores(variant, test_pct):
        test = Hits.of((hardness < test_pct / 100 - 1e-9) & (labels != variant.lost_class))
        validation = Hits.of(np.arange(1000) < round(10 * (variant.validation_pct or test_pct)))
        return stored(AccuracyRecord(test=test, validation=validation, held_out=test, difficulty_counts=[1]))

    def entry(variant, shared, slowness):
        workers = np.exp(variant.spread * np.resize([-1, 1], timed[0]))
        calls_ns = 1e6 * slowness * variant.latency_ms * workers[:, None, None] * rng.lognormal(0, 0.002, timed)
        probe = {"peak_memory_mb": variant.memory_mb, "provider_options": {}, "warnings": []}
        timing = Timing(
            probe=probe | {"copy_ms": None, "integer_convs_pct": None},
            bursts_ns=calls_ns.astype(int).tolist(),
            reference_ns=np.full(timed[:2], 1e6 * slowness * variants[0].latency_ms).tolist(),
            warnings=[[]] * timed[0],
        )
        if variant is variants[0]:
            timing.reference_ns = np.median(timing.bursts_ns, axis=2).tolist()
        windows = [
            {"energy_j": (variant.energy_mj or 0) * slowness * k, "duration_s": 1, "calls": 1000}
            for k in workers.tolist()
        ]
        energy = variant.energy_mj and stored(EnergyRecord(windows=windows, warnings=[]))
        return Entry(timing=stored(timing), energy=energy, **shared)

    with folder.claimed():
        shared = [
            {
                "file": stored(_file(path, variant, index)),
                "accuracy": scores(variant, variant.test_pct),
                "repeats": tuple(scores(variant, score) for score in variant.starts_pct),
            }
            for index, variant in enumerate(variants)
        ]
        names = names or [f"class {index}" for index in range(labels.max() + 1)]
        classes = stored(ClassesRecord(names=tuple(names), test_labels=labels.tolist()))
        sheets = [
            Sheet(
                setting=_setting(device, batch),
                entries=[entry(*pair, slowness=batch * (1 + 2 * place)) for pair in zip(variants, shared, strict=True)],
                classes=classes,
            )
            for place, device in enumerate(devices)
            for batch in batches
        ]
        folder.finish(Manifest(**{"title": "invented figures", "sheets": sheets, **manifest}), {})
    return path


def crowd(count, with_energy=False, reference_ms=10):
    """A reference, plain int8, and chained variants that trade accuracy for speed. A few have collapsed."""
    rng = np.random.default_rng(0)

    def variant(name, method, precision, share, test_pct, **more):
        latency_ms = reference_ms * share**0.7 * (1 if precision == "float32" else 0.45) * rng.lognormal(0, 0.15)
        bits = {"float32": 32, "int8": 8}.get(precision, 4)
        return Variant(
            name,
            latency_ms,
            test_pct,
            validation_pct=test_pct + rng.normal(0, 0.3),
            energy_mj=4 * latency_ms * rng.lognormal(0, 0.1) if with_energy else None,
            method=method,
            precision=precision,
            size_bytes=int(110_000 * bits * share),
            macs=int(125e6 * share),
            memory_mb=25 + 20 * share,
            **more,
        )

    variants = [variant("dense", "dense", "float32", 1, 93.4), variant("dense-int8", "dense", "int8", 1, 93.3)]
    for index in range(2, count):
        method, share = CHAINS[index % len(CHAINS)], rng.uniform(0.06, 0.95)
        precision = str(rng.choice(["w4a8", "w4a4"] if "quantization" in method else ["float32", "int8"]))
        test_pct = rng.uniform(15, 60) if index % 37 == 0 else 93.7 - 0.5 / share - rng.exponential(0.8)
        side = int(rng.choice([24, 28, 32]))
        name = f"{method.replace('adaptive-', '').replace('once-for-all', 'ofa').replace('+', '-')}-{index}-{precision}"
        variants.append(
            variant(name, method, precision, share, test_pct, resolution=(side, side) if "once" in method else None)
        )
    return variants


def _file(folder, variant, index):
    path = f"models/{index}.onnx"
    return FileRecord(
        variant=variant.name,
        path=path,
        sha256=models.convolutions(folder / path, depth=0, width=1, seed=index).sha256,
        params=1,
        sparsity_pct=0,
        **{name: getattr(variant, name) for name in ("method", "precision", "size_bytes", "macs", "resolution")},
    )


def _setting(device, batch):
    return Setting(
        device=device,
        host=None,
        hardware="an invented processor",
        runtime="onnxruntime 1.0 CPUExecutionProvider",
        condition=Condition(batch=batch),
        machine=dict.fromkeys(["processor", "architecture", "system", "usable_cpus"], "invented")
        | {"governor": None, "sysroot": None, "board": {"power_mode": None}},
        gpu=None,
        meter_name=None,
        meter_scope=None,
        meter_problem=None,
        data="invented images",
        identity=f"{device} {batch}",
    )
