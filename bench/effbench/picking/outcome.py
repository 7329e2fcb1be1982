"""What `bench pick` found, as figures and in words."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from effbench import accuracy, front
from effbench.picking.limits import Limit
from effbench.points import Point
from effbench.results import Section
from effbench.table import Row, section_rows
from effbench.verdict import accuracy_sentences
from effbench.wording import heading, number, size, times

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, slots=True, kw_only=True)
class Pick:
    found: bool
    variant: str  # If nothing fits, the nearest miss.
    verified: bool  # Whether that variant's costs were measured just now.
    file: Path | None = None  # The copy, or else the file in the run's folder.
    code: str = field(default="", repr=False)  # Python that runs the file as it was measured.
    summary: str = field(repr=False)
    _section: Section = field(repr=False)
    _limits: list[Limit] = field(repr=False)

    def __bool__(self) -> bool:
        return self.found

    def __str__(self) -> str:
        return self.summary

    @property
    def figures(self) -> Row:
        """The variant's row of `table`."""
        return next(row for row in self._rows() if row["variant"] == self.variant)

    @property
    def table(self) -> pandas.DataFrame:
        """The condition's rows of results.csv, with any new measurements, and `fits`. `file` starts from here."""
        import pandas

        return pandas.DataFrame(self._rows())

    def _rows(self) -> list[Row]:
        front.mark(self._section.points)
        rows = zip(section_rows(self._section, Path()), self._section.points, strict=True)
        return [row | {"fits": not any(limit.excess(point) for limit in self._limits)} for row, point in rows]


def chosen_lines(section: Section, point: Point, reason: str, limits: list[Limit], measured: str) -> list[str]:
    """`measured` says when its costs were."""
    reference, latency, energy = section.points[0].variant, point.latency_ms, point.energy_mj
    p99_bound = f" (up to {number(point.p99_high_ms)})" if point.p99_high_ms else ""
    figures = {
        "Latency": f"{number(latency.value)} ms ({number(latency.low)} to {number(latency.high)})",
        "Speed-up": point.variant != reference and f"{times(point.speedup)} against {reference}",
        "p99": point.p99_ms and f"{number(point.p99_ms)} ms{p99_bound}",
        "Missed frames": section.setting.condition.fps and f"{point.missed_deadlines_pct:.3g}% of {point.calls:,}",
        "Energy": energy and f"{number(energy.value)} mJ an image ({number(energy.low)} to {number(energy.high)})",
        "Memory": size(point.peak_memory_mb * 1e6),
        "Size": f"{size(point.file.size_bytes)}, {point.file.precision}",
        "Validation": point.accuracy and f"{point.val_top1_pct:.2f}% (at least {point.val_top1_low_pct:.2f})",
    }
    lines = [*_opening(section, limits), f"Picked {point.variant}: {reason}.", measured]
    lines += [f"  {name:<14}{text}" for name, text in figures.items() if text]
    lines += accuracy_sentences(section, point)
    if section.setting.gpu and any(limit.quantity.name == "memory" for limit in limits):
        lines.append("Warning: --max-memory was held against the host's memory. The GPU's was not measured.")
    if point.accuracy:
        held_out_pct = accuracy.top1(point.accuracy.held_out.correct).value
        if any(limit.quantity.is_floor and held_out_pct < limit.value for limit in limits):
            lines.append("Warning: that is under --min-accuracy, which it met on the validation images.")
    return [*lines, *filter(None, [point.file.note]), *(f"Warning: {warning}" for warning in point.warnings)]


def missed_lines(section: Section, nearest: Point, failure: str, limits: list[Limit]) -> list[str]:
    return [*_opening(section, limits), failure, f"The nearest miss is {nearest.variant}: {misses(nearest, limits)}."]


def misses(point: Point, limits: list[Limit]) -> str:
    return "; and ".join(limit.miss(point) for limit in limits if limit.excess(point))


def _opening(section: Section, limits: list[Limit]) -> list[str]:
    return [f"Device: {heading(section.setting)}", *[f"Limits: {', '.join(map(str, limits))}"] * bool(limits)]
