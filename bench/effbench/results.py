"""The results of one run or of several, read from their records."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from effbench import front
from effbench.errors import InputError
from effbench.folder import RunFolder
from effbench.point_cache import read_points
from effbench.points import Point, mean_power_w
from effbench.recall import ClassChange, Recall
from effbench.records import ClassesRecord, EnergyRecord, Failure, Manifest, Published, Setting, Sheet, TrainingRecord
from effbench.table import layer_rows, rows
from effbench.verdict import verdict

if TYPE_CHECKING:
    import pandas

# The sheets that share a front, each with its run.
Sources = list[tuple[RunFolder, Sheet]]


@dataclass(slots=True, eq=False)
class Section:
    """The variants measured under one condition. They share a reference, which comes first, and a front."""

    setting: Setting
    idle_power_w: float | None
    points: list[Point] = field(default_factory=list)
    recall: Recall | None = None

    @property
    def plain_int8(self) -> Point | None:
        """The reference in int8: what anyone gets without effbench, and so the thing to beat."""
        return next((p for p in self.points if (p.file.method, p.file.precision) == ("dense", "int8")), None)

    @property
    def verdict(self) -> list[str]:
        return verdict(self)

    def worst_class(self, point: Point) -> ClassChange | None:
        """The class whose recall falls furthest below the reference's."""
        return self.recall.worst(point.accuracy.test) if self.recall and point.accuracy else None


@dataclass(slots=True, repr=False)
class Results:
    folder: Path  # Where the reports are, and what `file` is relative to.
    titles: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    trainings: list[tuple[str, TrainingRecord]] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    published: list[Published] = field(default_factory=list)

    def __repr__(self) -> str:
        count = sum(len(section.points) for section in self.sections)
        return f"<Results in {self.folder}: {count} row(s) under {len(self.sections)} condition(s)>"

    @property
    def table(self) -> pandas.DataFrame:
        """The rows and columns of results.csv."""
        import pandas

        return pandas.DataFrame(rows(self))

    @property
    def layers(self) -> pandas.DataFrame:
        """The rows and columns of layers.csv."""
        import pandas

        return pandas.DataFrame(layer_rows(self))

    @property
    def recall_pct(self) -> pandas.DataFrame:
        """A row for each device and variant, and a column for each class that has test images."""
        import pandas

        found = {}
        for section in self.sections:
            for point in section.points:
                key = (section.setting.device, point.variant)
                if section.recall and point.accuracy and key not in found:
                    right = pandas.Series(section.recall.compare(point.accuracy.test)[0], list(section.recall.names))
                    found[key] = (100 * right / section.recall.images).dropna()
        index = pandas.MultiIndex.from_tuples(list(found), names=["device", "variant"])
        return pandas.DataFrame(list(found.values()), index)

    def points_with_most(self, wanted: Callable[[Point], object]) -> list[Point]:
        """All the points of the section with most of the wanted ones, for a plot that does not show speed."""
        every = (section.points for section in self.sections)
        return max(every, key=lambda points: sum(bool(wanted(point)) for point in points), default=[])


def load(folder: str | Path) -> Results:
    """The latest run in a folder."""
    return combine([RunFolder(Path(folder))], Path(folder))


def run_folders(folders: str | Path | Sequence[str | Path]) -> list[RunFolder]:
    """One or several, each once."""
    paths = [Path(folders)] if isinstance(folders, str | Path) else [Path(folder) for folder in folders]
    if not paths:
        raise InputError("Name the folder of a run.")
    return [RunFolder(path) for path in {path.resolve(): path for path in paths}.values()]


def combine(folders: Sequence[RunFolder], destination: Path) -> Results:
    manifests = {folder: folder.manifest() for folder in folders}
    results, reader = Results(destination), SectionReader()
    for folder, manifest in manifests.items():
        results.titles.append(manifest.title)
        results.failures += manifest.failures
        results.trainings += [(name, folder.record(TrainingRecord, key)) for name, key in manifest.trainings.items()]
        results.notes = list(dict.fromkeys(results.notes + manifest.notes))
        results.published = list(dict.fromkeys(results.published + manifest.published))
    results.sections = [reader.section(sources) for sources in group_sheets(manifests)]
    for section in results.sections:
        front.mark(section.points)
    return results


def group_sheets(manifests: dict[RunFolder, Manifest]) -> list[Sources]:
    """Runs that share a condition, images and reference file go on one front. Others get sections of their own."""
    groups: dict[str, Sources] = defaultdict(list)
    for folder, manifest in manifests.items():
        seen = set()
        for sheet in manifest.sheets:
            # Two names for one device in one run were asked for, and each keeps its rows.
            key = sheet.setting.identity + (sheet.setting.device if sheet.setting.identity in seen else "")
            seen.add(key)
            groups[key].append((folder, sheet))
    return list(groups.values())


class SectionReader:
    """Reads once what several conditions share."""

    def __init__(self) -> None:
        self._records: dict[RunFolder, dict[str, Any]] = defaultdict(dict)
        self._recalls: dict[object, Recall] = {}

    def section(self, sources: Sources) -> Section:
        """Its points are not yet marked as on the front."""
        (folder, sheet), *others = sources
        idle_power_w = mean_power_w(folder.record(EnergyRecord, sheet.idle)) if sheet.idle else None
        section = Section(sheet.setting, idle_power_w, read_points(folder, sheet, self._records[folder]))
        for folder, sheet in others:
            _add_points(section, read_points(folder, sheet, self._records[folder])[1:])
        for folder, sheet in sources:
            if sheet.classes and (scores := section.points[0].accuracy):
                key = (sheet.classes, scores.test)
                if key not in self._recalls:
                    self._recalls[key] = Recall(folder.record(ClassesRecord, sheet.classes), scores.test)
                section.recall = self._recalls[key]
        return section


def _add_points(section: Section, points: Sequence[Point]) -> None:
    earlier = {point.variant: point.file.sha256 for point in section.points}
    for point in points:
        if earlier.get(point.variant) == point.file.sha256:
            continue
        if point.variant in earlier:
            point.variant = f"{point.variant} ({point.file.sha256[:8]})"
        section.points.append(point.beside(section.points[0]))
