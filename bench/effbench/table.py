"""The rows and columns of results.csv, and their text."""

from __future__ import annotations

import csv
import io
import json
import os
import posixpath
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING

from effbench.wording import one_line
from effbench_devices.statistics import Estimate

if TYPE_CHECKING:
    from effbench.points import Point
    from effbench.results import Results, Section

Row = dict[str, object]


def rows(results: Results) -> list[Row]:
    return [row for section in results.sections for row in section_rows(section, results.folder)]


def section_rows(section: Section, folder: Path) -> list[Row]:
    """`file` is relative to `folder`."""
    runs = {run: relative(run, folder) for run in {point.folder for point in section.points}}
    return [_row(section, p, posixpath.normpath(f"{runs[p.folder]}/{p.file.path}")) for p in section.points]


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


def relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()


def csv_text(rows: Sequence[Row]) -> str:
    """With a header, and with names that stay text in a spreadsheet."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([*map(list, rows[:1]), *(map(_cell, row.values()) for row in rows)])
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str):
        text = one_line(value)
        # A spreadsheet would run it as a formula.
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return str(value).lower() if isinstance(value, bool) else value


def _row(section: Section, point: Point, path: str) -> Row:
    setting, file, starts, worst = section.setting, point.file, point.starts_top1_pct, section.worst_class(point)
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
        "file": path,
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
        "resolution": file.resolution and f"{file.resolution[1]}x{file.resolution[0]}",
        "val_top1_low_pct": point.val_top1_low_pct,
        "p99_high_ms": point.p99_high_ms,
        "starts": len(starts) or None,
        "starts_mean_pct": fmean(starts) if starts else None,
        "starts_sd_pct": stdev(starts) if starts else None,
        "worst_class": worst and worst.name,
        "worst_class_points": worst and worst.points,
        "loses_class": bool(worst and worst.is_lost) if section.recall and point.accuracy else None,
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
