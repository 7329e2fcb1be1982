"""What only the HTML report has: the verdict's key figures, and the data behind its plots and sliders."""

from typing import Any, NamedTuple

import msgspec

from effbench.picking.conditions import distinguishing
from effbench.picking.limits import QUANTITIES, order
from effbench.points import Point
from effbench.reports import plot, view
from effbench.reports.style import COLOURS, method_colours
from effbench.results import Results, Section
from effbench.table import relative
from effbench.verdict import held_out_gap, recommended
from effbench.wording import heading, number, size
from effbench_devices.statistics import Estimate, ratio


class Tile(NamedTuple):
    figure: str
    meaning: str


def tiles(section: Section) -> list[Tile]:
    best, reference, plain_int8 = recommended(section), section.points[0], section.plain_int8
    found = [Tile(f"{number(best.latency_ms.value)} ms", "a call")]
    if best is not reference:
        found.append(Tile(f"{best.speedup.value:.2f}x", "as fast as the reference"))
        if plain_int8 and best is not plain_int8:
            found.append(Tile(f"{ratio(best.speedup, plain_int8.speedup).value:.2f}x", "as fast as plain int8"))
        if gap := held_out_gap(section, best):
            found.append(Tile(f"{gap.value:+.2f}", "points of accuracy"))
    if best.energy_mj:
        found.append(Tile(f"{number(best.energy_mj.value)} mJ", "an image"))
    return [*found, Tile(size(best.file.size_bytes), best.file.precision)]


def data(results: Results) -> str:
    """As JSON. Limits and orders are those of `bench pick`, so that the page foretells its choice."""
    options = distinguishing([section.setting for section in results.sections])
    featured = view.featured(results.sections, len(COLOURS))
    content = {
        "colours": method_colours(point.file.method for section in results.sections for point in section.points),
        "palette": COLOURS,
        "featured": [index for index, section in enumerate(results.sections) if section in featured],
        "quantities": [{"option": q.option, "name": q.name, "unit": q.unit} for q in QUANTITIES.values()],
        "published": [quoted for quoted in results.published if quoted.macs],
        "sections": [
            {
                "heading": heading(section.setting),
                "folders": [relative(run, results.folder) for run in dict.fromkeys(p.folder for p in section.points)],
                "options": {option: texts[index] for option, texts in options.items() if texts[index]},
                "needs": ["--trust"] * section.setting.runtime.startswith("pytorch"),
                "remote": section.setting.host is not None,
                "suffix": section.points[0].path.suffix,
                "floor": plot.accuracy_floor_pct(section),
                "points": _points(section),
            }
            for index, section in enumerate(results.sections)
        ],
    }
    return msgspec.json.encode(content).decode()


def _points(section: Section) -> list[dict[str, Any]]:
    """In the order of the table's rows."""
    roles, best = view.roles(section), recommended(section)
    by_accuracy, by_latency = (
        {point: rank for rank, point in enumerate(sorted(section.points, key=order(prefer)))}
        for prefer in ("accuracy", "latency")
    )

    def entry(point: Point) -> dict[str, Any]:
        return {
            "name": point.variant,
            "method": point.file.method,
            "precision": point.file.precision,
            "role": roles.get(point),
            "verdict": point is best,
            "front": point.on_front,
            "top1": _triple(point.top1_pct),
            "starts": point.starts_top1_pct[1:],
            "latency": _triple(point.latency_ms),
            "speedup": _triple(point.speedup),
            "energy": _triple(point.energy_mj),
            "size": [point.file.size_bytes / 1e6],
            "macs": [point.file.macs / 1e6] if point.file.macs else None,
            "cautious": [quantity.cautious(point) for quantity in QUANTITIES.values()],
            "ranks": {"accuracy": by_accuracy[point], "latency": by_latency[point]},
        }

    return [entry(point) for point in view.by_speed(section.points)]


def _triple(estimate: Estimate | None) -> tuple[float, float, float] | None:
    return (estimate.value, estimate.low, estimate.high) if estimate else None
