"""A section as the cells and sentences that the terminal, the Markdown and the HTML all show."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from effbench.points import Point
from effbench.results import Results, Section
from effbench_devices.statistics import Estimate

_LISTED_OPERATORS = 8


@dataclass(frozen=True, slots=True)
class Table:
    headers: list[str]
    cells: list[list[str]]
    emphasised: list[bool]


def heading(section: Section) -> str:
    setting, condition = section.setting, section.setting.condition
    threads = f"{condition.threads} thread{'s' * (condition.threads > 1)}"
    pace = f"{condition.fps:g} fps" if condition.fps else None
    parts = [setting.hardware, setting.machine["board"]["power_mode"], f"batch {condition.batch}", threads, pace]
    return f"{setting.device} ({', '.join(filter(None, parts))})"


def figures(section: Section, brief: bool = False) -> Table:
    """The variants, fastest first. Columns that are empty throughout are left out."""
    columns: dict[str, Callable[[Point], str]] = {
        "Variant": lambda p: p.variant,
        "Top-1 %": lambda p: _plus_minus(p.top1_pct, ".2f", ".1f"),
        "Latency ms": lambda p: _plus_minus(p.latency_ms, "#.3g", ".1g"),
        "Speed-up": lambda p: "reference" if p is section.points[0] else _plus_minus(p.speedup, ".2f", ".1g"),
        "Energy mJ": lambda p: _plus_minus(p.energy_mj, "#.3g", ".1g"),
        "Missed frames": _missed,
        "Front": lambda p: "yes" if p.on_front else "tied" if p.tied_with else "",
    }
    if not brief:
        columns |= {
            "Validation %": lambda p: _number(p.val_top1_pct, ".2f"),
            "p99 ms": lambda p: _number(p.p99_ms, "#.3g"),
            "Power W": lambda p: _number(p.power_w, "#.3g"),
            "Memory MB": lambda p: _number(p.peak_memory_mb, ".0f"),
            "Million MACs": lambda p: _number(p.file.macs and p.file.macs / 1e6, "#.3g"),
            "Integer convs %": lambda p: _number(p.integer_convs_pct, ".0f"),
            "Size kB": lambda p: f"{p.file.size_bytes / 1e3:,.0f}",
        }
    points = sorted(section.points, key=lambda point: point.latency_ms.value)
    shown = {header: cell for header, cell in columns.items() if any(map(cell, points))}
    cells = [[cell(point) for cell in shown.values()] for point in points]
    return Table(list(shown), cells, [point.on_front for point in points])


def operators(section: Section) -> Table | None:
    """Where each file's time goes, by kind of operator."""
    cells = []
    for point in section.points:
        times_ms: dict[str, list[float]] = defaultdict(list)
        for layer in point.layers:
            times_ms[layer.op].append(layer.time_ms)
        total_ms = sum(layer.time_ms for layer in point.layers) or 1
        for op, each_ms in sorted(times_ms.items(), key=lambda item: -sum(item[1]))[:_LISTED_OPERATORS]:
            cells.append(
                [point.variant, op, str(len(each_ms)), f"{sum(each_ms):.3f}", f"{sum(each_ms) / total_ms:.0%}"]
            )
    return Table(["Variant", "Operator", "Nodes", "Time ms", "Share"], cells, [False] * len(cells)) if cells else None


def notes(section: Section) -> list[str]:
    """What is absent or disturbed, and the costs that latency leaves out."""
    lines = [f"Energy was not measured. {section.setting.meter_problem}"] if section.setting.meter_problem else []
    variants: dict[str, list[str]] = defaultdict(list)
    for point in section.points:
        if point.file.note:
            variants[point.file.note].append(point.variant)
        for warning in point.warnings:
            variants[f"Warning: {warning}"].append(point.variant)
        if point.resize_ms:
            resize_ms = _plus_minus(point.resize_ms, "#.3g", ".1g")
            variants[f"Resizing a frame takes another {resize_ms} ms."].append(point.variant)
    for text, names in variants.items():
        lines.append(text if len(names) == len(section.points) else f"{text} ({', '.join(names)})")
    if copies_ms := [point.copy_ms for point in section.points if point.copy_ms]:
        lines.append(f"Copies to and from the GPU take up to {max(copies_ms):.3g} ms more a call.")
    return lines


def conditions(section: Section) -> dict[str, str]:
    setting, machine = section.setting, section.setting.machine
    meter = setting.meter_name and f"{setting.meter_name}, covering: {setting.meter_scope}"
    listed = {
        "Runtime": setting.runtime,
        "Machine": f"{machine['processor']}, {machine['architecture']}, {machine['system']}",
        "Usable CPUs": str(machine["usable_cpus"]),
        "Governor": machine["governor"],
        "Reached through": setting.host and f"ssh {setting.host}",
        "Images": setting.data,
        "Kind of int8": next((point.file.int8_scheme for point in section.points if point.file.int8_scheme), None),
        "Meter": meter,
        "Idle power": section.idle_power_w and f"{section.idle_power_w:.3g} W, included in every energy",
        "Sensors read from": machine["sysroot"] and f"{machine['sysroot']} (EFFBENCH_SYSROOT)",
    }
    return {name: str(value) for name, value in listed.items() if value}


def training_costs(results: Results) -> list[str]:
    return [
        f"{name}: {len(record.history)} epoch(s) in {record.time_s:.0f} s ({record.hardware})"
        for name, record in results.trainings
        if record.history
    ]


def _missed(point: Point) -> str:
    share_pct = point.missed_deadlines_pct
    return "" if share_pct is None else f"{share_pct * point.calls / 100:.0f} of {point.calls}"


def _number(value: float | None, style: str) -> str:
    if value is None:
        return ""
    # Significant digits, but never an exponent.
    rounded = format(value, style)
    return (f"{float(rounded):f}".rstrip("0") if "e" in rounded else rounded).rstrip(".")


def _plus_minus(estimate: Estimate | None, style: str, error_style: str) -> str:
    if estimate is None:
        return ""
    return f"{_number(estimate.value, style)} ± {_number((estimate.high - estimate.low) / 2, error_style)}"
