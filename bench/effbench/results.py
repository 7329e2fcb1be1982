"""The results of one run or of several, read from their records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from effbench import front
from effbench.folder import RunFolder
from effbench.points import Point, mean_power_w, read_point
from effbench.records import EnergyRecord, Failure, Setting, Sheet, TrainingRecord
from effbench.table import rows
from effbench.verdict import verdict

if TYPE_CHECKING:
    import pandas


@dataclass(slots=True)
class Section:
    """The variants measured under one condition. They share a reference, which comes first, and a front."""

    setting: Setting
    idle_power_w: float | None
    points: list[Point] = field(default_factory=list)

    @property
    def plain_int8(self) -> Point | None:
        """The reference in int8: what anyone gets without effbench, and so the thing to beat."""
        return next((p for p in self.points if (p.file.method, p.file.precision) == ("dense", "int8")), None)

    @property
    def verdict(self) -> list[str]:
        return verdict(self)


@dataclass(slots=True)
class Results:
    folder: Path  # Where the reports are, and what `file` is relative to.
    titles: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    trainings: list[tuple[str, TrainingRecord]] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    @property
    def table(self) -> pandas.DataFrame:
        """The rows and columns of results.csv."""
        import pandas

        return pandas.DataFrame(rows(self))


def load(folder: str | Path) -> Results:
    """The latest run in a folder."""
    return combine([RunFolder(Path(folder))], Path(folder))


def combine(folders: Sequence[RunFolder], destination: Path) -> Results:
    """Runs that share a condition, images and reference file go on one front. Others get sections of their own."""
    results = Results(destination)
    sections: dict[str, Section] = {}
    for folder in folders:
        manifest = folder.manifest()
        results.titles.append(manifest.title)
        results.failures += manifest.failures
        results.trainings += [(name, folder.record(TrainingRecord, key)) for name, key in manifest.trainings.items()]
        seen = set()
        for sheet in manifest.sheets:
            # Two names for one device in one run were asked for, and each keeps its rows.
            key = sheet.setting.identity + (sheet.setting.device if sheet.setting.identity in seen else "")
            seen.add(key)
            idle_power_w = mean_power_w(folder.record(EnergyRecord, sheet.idle)) if sheet.idle else None
            _add_points(sections.setdefault(key, Section(sheet.setting, idle_power_w)), folder, sheet)
    results.sections = list(sections.values())
    for section in results.sections:
        front.mark(section.points)
    return results


def _add_points(section: Section, folder: RunFolder, sheet: Sheet) -> None:
    earlier = {point.variant: point.file.sha256 for point in section.points}
    for entry in sheet.entries[1 if earlier else 0 :]:
        point = read_point(folder, entry, sheet.setting.condition, section.points[0] if section.points else None)
        if earlier.get(point.variant) == point.file.sha256:
            continue
        if point.variant in earlier:
            point.variant = f"{point.variant} ({point.file.sha256[:8]})"
        section.points.append(point)
