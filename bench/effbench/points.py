"""One variant under one condition: its figures, computed from its records."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

from effbench import accuracy
from effbench.folder import RunFolder
from effbench.records import AccuracyRecord, EnergyRecord, Entry, FileRecord, Layer, LayersRecord, ResizeRecord
from effbench_devices import statistics
from effbench_devices.measuring import Timing
from effbench_devices.station import Condition
from effbench_devices.statistics import Estimate

T = TypeVar("T")

_DISTURBED_SHARE = 1 / 3  # Of the workers. The medians and the interval take care of fewer.


@dataclass(slots=True, kw_only=True, eq=False)
class Point:
    variant: str
    file: FileRecord
    path: Path
    accuracy: AccuracyRecord | None
    top1_pct: Estimate | None
    val_top1_pct: float | None
    latency_ms: Estimate
    speedup: Estimate
    calls: int
    p99_ms: float | None
    missed_deadlines_pct: float | None
    energy_mj: Estimate | None
    power_w: float | None
    peak_memory_mb: float
    copy_ms: float | None
    integer_convs_pct: float | None
    resize_ms: Estimate | None
    provider_options: dict[str, object]
    layers: list[Layer]
    warnings: list[str]
    on_front: bool = False
    tied_with: list[str] = field(default_factory=list)


def read_point(folder: RunFolder, entry: Entry, condition: Condition, reference: Point | None) -> Point:
    def optional(kind: type[T], name: str | None) -> T | None:
        return folder.record(kind, name) if name else None

    file, timing = folder.record(FileRecord, entry.file), folder.record(Timing, entry.timing)
    scores, energy = optional(AccuracyRecord, entry.accuracy), optional(EnergyRecord, entry.energy)
    layers, resize = optional(LayersRecord, entry.layers), optional(ResizeRecord, entry.resize)
    times_ms = np.array([time_ns for worker in timing.bursts_ns for burst in worker for time_ns in burst]) / 1e6
    own_ms = statistics.typical_time(statistics.round_medians(timing.bursts_ns)).scaled(1e-6)
    speedup = timing.speedup
    # A machine drifts between groups of files and between sittings, so the ratio to the reference sets the scale.
    drift = reference.latency_ms.value / speedup.value / own_ms.value if reference else 1.0
    p99_ms = statistics.p99(times_ms)
    seen = Counter(warning for worker in timing.warnings for warning in worker)
    warnings = [warning for warning, count in seen.items() if count >= _DISTURBED_SHARE * len(timing.warnings)]
    return Point(
        variant=file.variant,
        file=file,
        path=folder.path / file.path,
        accuracy=scores,
        top1_pct=accuracy.top1(scores.test.correct) if scores else None,
        val_top1_pct=accuracy.top1(scores.validation.correct).value if scores else None,
        latency_ms=own_ms.scaled(drift),
        speedup=speedup,
        calls=timing.calls,
        p99_ms=p99_ms and p99_ms * drift,
        missed_deadlines_pct=condition.fps and float(100 * (times_ms > 1000 / condition.fps).mean()),
        energy_mj=_energy_mj(energy, condition.batch) if energy else None,
        power_w=mean_power_w(energy) if energy else None,
        peak_memory_mb=timing.probe["peak_memory_mb"],
        copy_ms=timing.probe["copy_ms"],
        integer_convs_pct=timing.probe["integer_convs_pct"],
        resize_ms=statistics.typical_time(resize.rounds_ns).scaled(1e-6) if resize else None,
        provider_options=timing.probe["provider_options"],
        layers=layers.layers if layers else [],
        warnings=list(dict.fromkeys(timing.probe["warnings"] + warnings + (energy.warnings if energy else []))),
    )


def mean_power_w(energy: EnergyRecord) -> float:
    return sum(window["energy_j"] for window in energy.windows) / sum(window["duration_s"] for window in energy.windows)


def _energy_mj(energy: EnergyRecord, batch: int) -> Estimate:
    per_call_j = [window["energy_j"] / window["calls"] for window in energy.windows]
    return statistics.geometric_mean(per_call_j).scaled(1000 / batch)
