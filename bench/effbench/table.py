"""The rows and columns of results.csv."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from effbench_devices.statistics import Estimate

if TYPE_CHECKING:
    from effbench.points import Point
    from effbench.results import Results, Section

Row = dict[str, object]


def rows(results: Results) -> list[Row]:
    return [_row(section, point, results.folder) for section in results.sections for point in section.points]


def layer_rows(results: Results) -> list[Row]:
    return [
        {
            "variant": point.variant,
            **_condition(section),
            "layer": layer.name,
            "op": layer.op,
            "provider": layer.provider,
            "time_ms": layer.time_ms,
        }
        for section in results.sections
        for point in section.points
        for layer in point.layers
    ]


def relative_file(point: Point, folder: Path) -> str:
    return Path(os.path.relpath(point.path.resolve(), folder.resolve())).as_posix()


def _row(section: Section, point: Point, folder: Path) -> Row:
    setting, file = section.setting, point.file
    return {
        "variant": point.variant,
        "method": file.method,
        "precision": file.precision,
        **_condition(section),
        **_interval("top1", "_pct", point.top1_pct),
        "val_top1_pct": point.val_top1_pct,
        "accuracy_device": point.accuracy and ("host" if point.accuracy.on_host else setting.device),
        **_interval("latency", "_ms", point.latency_ms),
        "p99_ms": point.p99_ms,
        **_interval("speedup", "", point.speedup),
        **_interval("energy", "_mj", point.energy_mj),
        "power_w": point.power_w,
        "energy_meter": point.energy_mj and setting.meter_name,
        "peak_memory_mb": point.peak_memory_mb,
        "macs": file.macs,
        "params": file.params,
        "sparsity_pct": file.sparsity_pct,
        "size_bytes": file.size_bytes,
        "on_front": point.on_front,
        "tied_with": ";".join(point.tied_with),
        "source": "measured",
        "file": relative_file(point, folder),
        "host": setting.host,
        "idle_power_w": section.idle_power_w,
        "energy_scope": point.energy_mj and setting.meter_scope,
        "calls": point.calls,
        "missed_deadlines_pct": point.missed_deadlines_pct,
        "copy_ms": point.copy_ms,
        **_interval("resize", "_ms", point.resize_ms),
        "integer_convs_pct": point.integer_convs_pct,
        "int8_scheme": file.int8_scheme,
        "provider_options": json.dumps(point.provider_options) if point.provider_options else None,
        "note": file.note,
        "warnings": " ".join(point.warnings),
    }


def _condition(section: Section) -> Row:
    setting = section.setting
    return {
        "device": setting.device,
        "runtime": setting.runtime,
        "power_mode": setting.machine["board"]["power_mode"],
        "batch": setting.condition.batch,
        "threads": setting.condition.threads,
        "fps": setting.condition.fps,
    }


def _interval(name: str, unit: str, estimate: Estimate | None) -> Row:
    values = (estimate.value, estimate.low, estimate.high) if estimate else (None,) * 3
    return dict(zip((f"{name}{unit}", f"{name}_low{unit}", f"{name}_high{unit}"), values, strict=True))
