"""A section as the cells and sentences that the terminal, the Markdown and the HTML all show."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from effbench.points import Point
from effbench.results import Results, Section
from effbench.verdict import recommended
from effbench.wording import counted, duration, number, plus_minus

_LISTED_OPERATORS = 8
_LISTED_NAMES = 6


@dataclass(frozen=True, slots=True)
class Table:
    headers: list[str]
    cells: list[list[str]]
    emphasised: list[bool] = field(default_factory=list)  # For each row.
    marks: dict[tuple[int, int], str] = field(default_factory=dict)  # The page's CSS classes, by row and column.
    caption: str = ""


def roles(section: Section) -> dict[Point, str]:
    """The variants that every plot and table must show."""
    found = {section.points[0]: "reference"} | ({section.plain_int8: "plain int8"} if section.plain_int8 else {})
    best = recommended(section)
    return found | {best: found.get(best, "verdict")}


def featured(sections: Sequence[Section], most: int) -> list[Section]:
    """Where there is no room for all: every device's first condition, then every device's second, and so on."""
    seen: Counter[str] = Counter()
    turns = []
    for section in sections:
        turns.append(seen[section.setting.device])
        seen[section.setting.device] += 1
    return [sections[index] for index in sorted(sorted(range(len(sections)), key=turns.__getitem__)[:most])]


def by_speed(points: Sequence[Point]) -> list[Point]:
    return sorted(points, key=lambda point: point.latency_ms.value)


def figures(section: Section, brief: bool = False, most: int | None = None) -> Table:
    """The variants, fastest first. Columns that are empty throughout are left out."""
    points, caption = section.points, ""
    if most and len(points) > most:
        named = roles(section)
        kept = [point for point in by_speed(points) if point.on_front and point not in named]
        points = [*named, *kept[:: -(-len(kept) // (most - len(named))) or 1]]
        caption = f"{len(points)} of {len(section.points):,} variants, along the front. results.csv has them all."
    columns: dict[str, Callable[[Point], str]] = {
        "Variant": lambda p: p.variant,
        "Top-1 %": lambda p: plus_minus(p.top1_pct, ".2f", ".1f"),
        "Over starts %": _starts,
        "Latency ms": lambda p: plus_minus(p.latency_ms),
        "Speed-up": lambda p: "1 (reference)" if p is section.points[0] else plus_minus(p.speedup, ".2f"),
        "Energy mJ": lambda p: plus_minus(p.energy_mj),
        "Missed frames": _missed,
        "Front": lambda p: "yes" if p.on_front else "tied" if p.tied_with else "",
    }
    if not brief:
        columns |= {
            "Validation %": lambda p: number(p.val_top1_pct, ".2f"),
            "p99 ms": lambda p: number(p.p99_ms),
            "Power W": lambda p: number(p.power_w),
            "Memory MB": lambda p: f"{p.peak_memory_mb:,.0f}",
            "Size kB": lambda p: f"{p.file.size_bytes / 1e3:,.0f}",
            "Million MACs": lambda p: number(p.file.macs and p.file.macs / 1e6),
            "Input": lambda p: f"{p.file.resolution[1]}x{p.file.resolution[0]}" if p.file.resolution else "",
            "Integer convs %": lambda p: number(p.integer_convs_pct, ".0f"),
            "Worst class, points": lambda p: _worst_class(section, p),
        }
    points = by_speed(points)
    shown = {header: texts for header, cell in columns.items() if any(texts := list(map(cell, points)))}
    cells = [list(row) for row in zip(*shown.values(), strict=True)]
    return Table(list(shown), cells, [point.on_front for point in points], caption=caption)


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
    return Table(["Variant", "Operator", "Nodes", "Time ms", "Share"], cells) if cells else None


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
            variants[f"Resizing a frame takes another {plus_minus(point.resize_ms)} ms."].append(point.variant)
        if (worst := section.worst_class(point)) and worst.is_lost:
            variants["Warning: A class loses much of its recall; the report says which."].append(point.variant)
    for text, names in variants.items():
        lines.append(text if len(names) == len(section.points) else f"{text} ({_some(names)})")
    if copies_ms := [point.copy_ms for point in section.points if point.copy_ms]:
        lines.append(f"Copies to and from the GPU take up to {max(copies_ms):.3g} ms more a call.")
    return lines


def conditions(section: Section) -> dict[str, str]:
    setting, machine = section.setting, section.setting.machine
    meter = setting.meter_name and f"{setting.meter_name}, covering: {setting.meter_scope}"
    calls = sorted(point.calls for point in section.points)
    listed = {
        "Runtime": setting.runtime,
        "Machine": f"{machine['processor']}, {machine['architecture']}, {machine['system']}",
        "Usable CPUs": str(machine["usable_cpus"]),
        "Governor": machine["governor"],
        "Reached through": setting.host and f"ssh {setting.host}",
        "Images": setting.data,
        "Timed calls": f"{' to '.join(f'{count:,}' for count in dict.fromkeys([calls[0], calls[-1]]))} for each file",
        "Kind of int8": next((point.file.int8_scheme for point in section.points if point.file.int8_scheme), None),
        "Meter": meter,
        "Idle power": section.idle_power_w and f"{section.idle_power_w:.3g} W, included in every energy",
        "Sensors read from": machine["sysroot"] and f"{machine['sysroot']} (EFFBENCH_SYSROOT)",
    }
    return {name: str(value) for name, value in listed.items() if value}


def training_costs(results: Results) -> Table | None:
    trained = [(name, record) for name, record in results.trainings if record.history]
    cells = [[name, str(len(record.history)), duration(record.time_s), record.hardware] for name, record in trained]
    caption = f"{counted(len(trained), 'training')}: {duration(sum(record.time_s for _, record in trained))} in all."
    return Table(["Candidate", "Epochs", "Time", "Hardware"], cells, caption=caption) if cells else None


def _some(names: Sequence[str]) -> str:
    more = len(names) - _LISTED_NAMES
    return ", ".join(names[:_LISTED_NAMES]) + f" and {more:,} more" * (more > 0)


def _starts(point: Point) -> str:
    scores_pct = point.starts_top1_pct
    return f"{fmean(scores_pct):.2f}, sd {stdev(scores_pct):.2f} of {len(scores_pct)}" if scores_pct else ""


def _worst_class(section: Section, point: Point) -> str:
    worst = section.worst_class(point)
    return f"{worst.points:+.1f} {worst.name}{' (lost)' * worst.is_lost}" if worst else ""


def _missed(point: Point) -> str:
    share_pct = point.missed_deadlines_pct
    return "" if share_pct is None else f"{share_pct * point.calls / 100:.0f} of {point.calls}"
