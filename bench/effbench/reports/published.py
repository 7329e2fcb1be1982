"""Figures quoted from papers, beside ours. They were not measured here, and never join a front or results.csv."""

from matplotlib.figure import Figure

from effbench.points import Point
from effbench.records import Published
from effbench.reports.labels import shortened
from effbench.reports.style import COLOURS, Chart
from effbench.reports.view import Table
from effbench.results import Results
from effbench.wording import number, plus_minus

_CAPTION = (
    "Published figures are quoted from their papers, and were not measured here. "
    "Ours may come from other images or a shorter training: see the title and the notes."
)


def table(results: Results) -> Table | None:
    cells = [
        [
            quoted.name,
            f"{quoted.top1_pct:.2f}",
            plus_minus(ours.top1_pct, ".2f", ".1f") if ours else "",
            f"{ours.top1_pct.value - quoted.top1_pct:+.2f}" if ours and ours.top1_pct else "",
            number(quoted.macs and quoted.macs / 1e6),
            number(ours.file.macs and ours.file.macs / 1e6) if ours else "",
            ours.variant if ours else "not run" if quoted.variant else "not built",
            quoted.source,
        ]
        for quoted, ours in _pairs(results)
    ]
    headers = ["Network", "Published top-1 %", "Measured top-1 %", "Gap, points", "Published M MACs", "Our M MACs"]
    return Table([*headers, "Our variant", "Source"], cells, caption=_CAPTION) if cells else None


def charts(results: Results) -> list[Chart]:
    if not (pairs := _pairs(results)):
        return []
    height_in = 1.1 + 0.26 * len(pairs)
    figure = Figure((7, height_in))
    axes = figure.add_axes((0.33, 0.55 / height_in, 0.64, 1 - 0.95 / height_in))
    rows = range(len(pairs))
    axes.plot([q.top1_pct for q, _ in pairs], rows, "x", color="0.25", mew=1.4, zorder=3, label="published")
    if scored := [(row, ours.top1_pct) for row, (_, ours) in enumerate(pairs) if ours and ours.top1_pct]:
        places, scores = zip(*scored, strict=True)
        axes.hlines(places, [s.low for s in scores], [s.high for s in scores], COLOURS[0], linewidth=1)
        axes.plot([s.value for s in scores], places, "o", color=COLOURS[0], ms=5, label="measured here, 95% interval")
    axes.set_yticks(rows, [shortened(quoted.name) for quoted, _ in pairs])
    axes.set(xlabel="Top-1 accuracy (%)", ylim=(len(pairs) - 0.5, -0.5))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return [Chart("published", "Our accuracies beside the published ones.", figure)]


def _pairs(results: Results) -> list[tuple[Published, Point | None]]:
    ours = {p.variant: p for section in reversed(results.sections) for p in section.points if p.top1_pct}
    return [(quoted, ours.get(quoted.variant or "")) for quoted in results.published]
