"""Tables and sentences that set figures beside each other: classes, devices, and MACs against time."""

import math

import numpy as np

from effbench.points import Point
from effbench.reports.view import Table, by_speed, featured, roles
from effbench.results import Results, Section
from effbench.verdict import recommended
from effbench.wording import counted, heading, number, times

_RECALL_VARIANTS = 8
_SHADES_FROM_POINTS = (2, 5, 10)
_CONDITIONS_SIDE_BY_SIDE = 6
_MAX_PAIRED_FILES = 1000


def recall(section: Section, most: int) -> Table | None:
    """Up to `most` classes, with those that suffer most first."""
    if section.recall is None or len(section.points) < 2:
        return None
    names, images, reference = section.recall.names, section.recall.images, section.recall.reference_right
    losing = [p for p in section.points if (worst := section.worst_class(p)) and worst.is_lost]
    # A variant that is good in all but one class is the one that could be shipped by mistake.
    losing.sort(key=lambda point: -(point.top1_pct.value if point.top1_pct else 0))
    front = [point for point in reversed(by_speed(section.points)) if point.on_front]
    wanted = dict.fromkeys([*roles(section), *losing[: _RECALL_VARIANTS // 2], *front, *section.points])
    shown = [(point.variant, point.accuracy.test) for point in wanted if point.accuracy][:_RECALL_VARIANTS]
    right, is_lost = (np.array(part) for part in zip(*(section.recall.compare(hits) for _, hits in shown), strict=True))
    drops = 100 * (reference - right) / np.maximum(images, 1)
    tested = [index for index in np.argsort(-(drops + 200 * is_lost).max(axis=0), kind="stable") if images[index]]
    cells, marks = [], {}
    for row, index in enumerate(tested[:most]):
        cells.append([names[index], f"{images[index]:,}"])
        for column, (count, drop, lost) in enumerate(
            zip(*(a[:, index].tolist() for a in (right, drops, is_lost)), strict=True)
        ):
            cells[-1].append(f"{100 * count / images[index]:.1f}{' (lost)' * lost}")
            if shade := sum(drop >= edge for edge in _SHADES_FROM_POINTS):
                marks[row, column + 2] = "lost" if lost else f"drop{shade}"
    caption = f"Recall in percent on the test images, for {len(shown)} of {counted(len(section.points), 'variant')}. "
    caption += "Shading marks a fall below the reference. "
    caption += f"A class is lost in {counted(len(losing), 'variant')}. " if losing else "No variant loses a class. "
    caption += f"These {most} of {len(tested):,} classes suffer most." if len(tested) > most else ""
    return Table(["Class", "Images", *(name for name, _ in shown)], cells, marks=marks, caption=caption.strip())


def side_by_side(results: Results, most: int) -> Table | None:
    """Up to `most` variants under several conditions, with those that win somewhere first."""
    sections = featured(results.sections, _CONDITIONS_SIDE_BY_SIDE)
    if len(sections) < 2:
        return None
    columns = [{point.variant: point for point in section.points} for section in sections]
    winners = [recommended(section) for section in sections]
    points = [point for section in sections for point in by_speed(section.points)]
    named = [point for section in sections for point in roles(section)]
    names = list(dict.fromkeys(p.variant for p in [*named, *(p for p in points if p.on_front), *points]))[:most]
    cells: list[list[str]] = []
    marks: dict[tuple[int, int], str] = {}
    for row, name in enumerate(names):
        found = [column.get(name) for column in columns]
        cells.append([name, *(_cost(point, point in winners) if point else "" for point in found)])
        marks |= {(row, index): "front" for index, point in enumerate(found, start=1) if point and point.on_front}
    caption = "Latency and speed-up under each condition."
    if len({point.variant for point in winners}) > 1:
        caption += " The verdict differs between them, so choose for the one that you will run."
    if len(sections) < len(results.sections):
        caption += f" These are {len(sections)} of {len(results.sections)} conditions."
    return Table(["Variant", *(heading(section.setting) for section in sections)], cells, marks=marks, caption=caption)


def _cost(point: Point, wins: bool) -> str:
    energy = f", {number(point.energy_mj.value)} mJ" if point.energy_mj else ""
    return f"{number(point.latency_ms.value)} ms{energy}, {point.speedup.value:.2f}x{' (verdict)' * wins}"


def macs_against_time(section: Section) -> list[str]:
    """How far a count of multiply-adds is from what was measured. Empty if the files do not differ in it."""
    reference = section.points[0]
    # Only within one precision, which is the fairest case for MACs.
    alike = {p: p.file.macs for p in section.points if p.file.macs and p.file.precision == reference.file.precision}
    if reference not in alike or len(set(alike.values())) < 2:
        return []
    promised = {point: alike[reference] / macs for point, macs in alike.items() if macs != alike[reference]}
    errors = {point: abs(math.log(saving / point.speedup.value)) for point, saving in promised.items()}
    worst = max(errors, key=errors.__getitem__)
    sentences = [
        f"By MACs, {worst.variant} would be {promised[worst]:.2f}x as fast as {reference.variant}.",
        f"It is {times(worst.speedup)}.",
    ]
    if len(errors) > 1:
        sample = list(alike)[:: -(-len(alike) // _MAX_PAIRED_FILES)]
        macs, low, high = np.array([(alike[p], p.speedup.low, p.speedup.high) for p in sample]).T
        fewer = macs[:, None] < macs
        sentences += [
            f"That is the worst miss among the {len(alike):,} {reference.file.precision} files; the median miss is "
            f"a factor of {math.exp(np.median(list(errors.values()))):.2f}.",
            f"In {(fewer & (high[:, None] < low)).sum():,} of {counted(int(fewer.sum()), 'pair')}, the file with fewer "
            "MACs is clearly the slower.",
        ]
    if section.plain_int8:
        speedup = section.plain_int8.speedup.value
        sentences.append(f"MACs also ignore precision: plain int8 has as many, and is {speedup:.2f}x as fast.")
    return sentences
