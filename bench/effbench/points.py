"""One variant under one condition: its figures, computed from its records."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from effbench import accuracy
from effbench.folder import RunFolder
from effbench.records import AccuracyRecord, EnergyRecord, Entry, FileRecord, Layer, LayersRecord, ResizeRecord
from effbench_devices import statistics
from effbench_devices.measuring import Timing
from effbench_devices.station import Condition
from effbench_devices.statistics import Estimate

T = TypeVar("T")


@dataclass(slots=True, kw_only=True, eq=False)
class Point:
    variant: str
    file: FileRecord
    folder: Path  # Of its run.
    accuracy: AccuracyRecord | None
    top1_pct: Estimate | None
    val_top1_pct: float | None
    val_top1_low_pct: float | None
    starts_top1_pct: list[float]  # From each random start, this file's first. Empty without --repeats.
    latency_ms: Estimate
    speedup: Estimate
    calls: int
    p99_ms: float | None
    p99_high_ms: float | None
    missed_deadlines_pct: float | None
    energy_mj: Estimate | None
    power_w: float | None
    peak_memory_mb: float
    copy_ms: float | None
    integer_convs_pct: float | None
    resize_ms: Estimate | None
    provider_options: dict[str, Any]
    layers: list[Layer]
    warnings: list[str]
    on_front: bool = False
    tied_with: list[str] = field(default_factory=list)

    @property
    def path(self) -> Path:
        return self.folder / self.file.path

    def slowed(self, factor: float) -> "Point":
        """As it would be timed when the machine takes that many times as long."""
        return replace(
            self,
            latency_ms=self.latency_ms.scaled(factor),
            p99_ms=self.p99_ms and self.p99_ms * factor,
            p99_high_ms=self.p99_high_ms and self.p99_high_ms * factor,
        )

    def beside(self, reference: "Point") -> "Point":
        """A machine drifts between groups of files and between sittings, so the speed-up sets the scale."""
        return self.slowed(reference.latency_ms.value / self.speedup.value / self.latency_ms.value)


def read_point(
    folder: RunFolder,
    entry: Entry,
    condition: Condition,
    reference: Point | None,
    shared: dict[str, Any] | None = None,
) -> Point:
    """`shared` keeps the folder's records that serve several conditions, so that each is read once."""
    known = {} if shared is None else shared

    def once(kind: type[T], name: str) -> T:
        if name not in known:
            known[name] = folder.record(kind, name)
        record: T = known[name]
        return record

    file, scores = once(FileRecord, entry.file), once(AccuracyRecord, entry.accuracy) if entry.accuracy else None
    top1_pct = accuracy.top1(scores.test.correct) if scores else None
    val_top1_pct = accuracy.top1(scores.validation.correct) if scores else None
    repeats_pct = [accuracy.top1(once(AccuracyRecord, name).test.correct).value for name in entry.repeats]
    resize = once(ResizeRecord, entry.resize) if entry.resize else None
    point = Point(
        variant=file.variant,
        file=file,
        folder=folder.path,
        accuracy=scores,
        top1_pct=top1_pct,
        val_top1_pct=val_top1_pct.value if val_top1_pct else None,
        val_top1_low_pct=val_top1_pct.low if val_top1_pct else None,
        starts_top1_pct=[top1_pct.value, *repeats_pct] if top1_pct and repeats_pct else [],
        resize_ms=statistics.typical_time(resize.rounds_ns).scaled(1e-6) if resize else None,
        layers=folder.record(LayersRecord, entry.layers).layers if entry.layers else [],
        **costs(
            folder.record(Timing, entry.timing),
            folder.record(EnergyRecord, entry.energy) if entry.energy else None,
            condition,
        ),
    )
    return point.beside(reference) if reference else point


def costs(timing: Timing, energy: EnergyRecord | None, condition: Condition) -> dict[str, Any]:
    """The fields of a Point that come from measuring it on a device."""
    calls = statistics.Calls(timing.bursts_ns)
    times_ms = calls.times_ns / 1e6
    p99_ms = statistics.p99_interval(times_ms) if len(times_ms) >= statistics.CALLS_FOR_P99 else None
    return {
        "latency_ms": calls.typical_ns.scaled(1e-6),
        "speedup": timing.speedup_from(calls),
        "calls": len(times_ms),
        "p99_ms": p99_ms and p99_ms.value,
        "p99_high_ms": p99_ms.high if p99_ms and p99_ms.high < math.inf else None,
        "missed_deadlines_pct": condition.fps and float(100 * (times_ms > 1000 / condition.fps).mean()),
        "energy_mj": _energy_mj(energy, condition.batch) if energy else None,
        "power_w": mean_power_w(energy) if energy else None,
        **{name: timing.probe[name] for name in ("peak_memory_mb", "copy_ms", "integer_convs_pct", "provider_options")},
        "warnings": list(dict.fromkeys(timing.lasting_warnings + (energy.warnings if energy else []))),
    }


def mean_power_w(energy: EnergyRecord) -> float:
    return sum(window["energy_j"] for window in energy.windows) / sum(window["duration_s"] for window in energy.windows)


def _energy_mj(energy: EnergyRecord, batch: int) -> Estimate:
    per_call_j = [window["energy_j"] / window["calls"] for window in energy.windows]
    return statistics.geometric_mean(per_call_j).scaled(1000 / batch)
