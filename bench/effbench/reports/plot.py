"""The static plot: a row for each condition, with a panel for latency and one for energy."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from math import nan

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from effbench.front import undominated
from effbench.points import Point
from effbench.reports import labels, view
from effbench.reports.style import COLOURS
from effbench.results import Results, Section
from effbench.verdict import recommended
from effbench_devices.statistics import Estimate

_MARKERS = {"float32": "o", "float16": "D", "int8": "s", "w8a8": "^", "w4a8": "v", "w4a4": "P", "w3a3": "X"}
_PANEL_IN = (6.0, 3.9)
_LEFT_IN, _RIGHT_IN, _ABOVE_IN, _BELOW_IN, _LEGEND_IN = 0.75, 0.25, 0.4, 0.6, 0.5
_MAX_SECTIONS = 16
_MAX_LABELS = 24
_LOG_FROM_RANGE = 6


@dataclass(frozen=True, slots=True)
class _Axis:
    title: str
    of: Callable[[Point], Estimate | None]
    sign: int = 1  # Times the value gives a cost.


_LATENCY = _Axis("Latency of one call (ms)", lambda point: point.latency_ms)
_ENERGY = _Axis("Energy per image (mJ)", lambda point: point.energy_mj)
_ACCURACY = _Axis("Top-1 accuracy (%)", lambda point: point.top1_pct, -1)
_SIZE = _Axis("File size (kB)", lambda point: Estimate(1, 1, 1).scaled(point.file.size_bytes / 1e3))


def compose(results: Results) -> Figure:
    sections = results.sections[:_MAX_SECTIONS]
    costs = [_LATENCY, _ENERGY] if any(p.energy_mj for s in sections for p in s.points) else [_LATENCY]
    # Fixed margins: a layout engine would draw everything once more, and would move the panels under their labels.
    cell_in = (_LEFT_IN + _PANEL_IN[0] + _RIGHT_IN, _ABOVE_IN + _PANEL_IN[1] + _BELOW_IN)
    width_in, height_in = cell_in[0] * len(costs), cell_in[1] * len(sections) + _LEGEND_IN
    figure = Figure((width_in, height_in))
    FigureCanvasAgg(figure)
    methods = dict.fromkeys(point.file.method for section in sections for point in section.points)
    colours = dict(zip((method for method in methods if method != "dense"), cycle(COLOURS))) | {"dense": "black"}
    for row, section in enumerate(sections):
        for column, cost in enumerate(costs):
            if any(map(cost.of, section.points)):
                left_in = column * cell_in[0] + _LEFT_IN
                bottom_in = height_in - (row + 1) * cell_in[1] + _BELOW_IN
                box = (left_in / width_in, bottom_in / height_in, _PANEL_IN[0] / width_in, _PANEL_IN[1] / height_in)
                _panel(figure.add_axes(box), section, cost, colours)
    _legend(figure, sections, {method: colours[method] for method in methods})
    return figure


def _panel(axes: Axes, section: Section, across: _Axis, colours: dict[str, str]) -> None:
    up = _ACCURACY if any(point.top1_pct for point in section.points) else _SIZE
    pairs = {point: (across.of(point), up.of(point)) for point in section.points}
    drawn = {point: (x, y) for point, (x, y) in pairs.items() if x and y}
    for point, (x, y) in drawn.items():
        colour = colours[point.file.method]
        bars = ([x.low, x.high, nan, x.value, x.value], [y.value, y.value, nan, y.low, y.high])
        axes.plot(*bars, color=colour, linewidth=0.8, alpha=0.6 if point.on_front else 0.3, zorder=1)
        face = colour if point.on_front else "white"
        axes.plot(
            x.value, y.value, _marker(point.file.precision), color=colour, mfc=face, ms=6, zorder=3 + point.on_front
        )
    centres = {point: (x.value, y.value) for point, (x, y) in drawn.items()}
    if up is _ACCURACY:
        on_edge = undominated([(x, up.sign * y) for x, y in centres.values()])
        edge = sorted(centre for centre, kept in zip(centres.values(), on_edge, strict=True) if kept)
        axes.step([x for x, _ in edge], [y for _, y in edge], where="post", color="0.45", linewidth=1.1, zorder=2)
    if section.plain_int8 in centres:
        axes.axvline(centres[section.plain_int8][0], color="black", linestyle=":", linewidth=0.9, zorder=0)
    _frame(axes, section, across, up, list(centres.values()))
    names = {recommended(section): "verdict", section.points[0]: "reference", section.plain_int8: "plain int8"}
    wanted = [point for point in centres if point in names or point.on_front or len(centres) <= _MAX_LABELS // 3]
    wanted.sort(key=lambda point: (point not in names, not point.on_front))
    texts = [(_label(point, names.get(point)), *centres[point]) for point in wanted[:_MAX_LABELS]]
    if texts:
        labels.place(axes, texts, list(centres.values()))


def _frame(axes: Axes, section: Section, across: _Axis, up: _Axis, centres: list[tuple[float, float]]) -> None:
    axes.set(xlabel=across.title, ylabel=up.title)
    axes.set_title(view.heading(section), loc="left", size=9.5, y=1.01)
    for index, (axis, set_scale) in enumerate([(axes.xaxis, axes.set_xscale), (axes.yaxis, axes.set_yscale)]):
        values = [centre[index] for centre in centres]
        if values and (index == 0 or up is _SIZE) and max(values) > _LOG_FROM_RANGE * min(values):
            set_scale("log")
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(values) < 1000 * min(values) else (1,)))
            axis.set_minor_formatter(NullFormatter())
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.margins(0.12)


def _label(point: Point, role: str | None) -> str:
    name = point.variant if len(point.variant) <= 32 else f"{point.variant[:18]}…{point.variant[-13:]}"
    return f"{name} ({role})" if role else name


def _marker(precision: str) -> str:
    return _MARKERS.get(precision, "*")


def _legend(figure: Figure, sections: list[Section], colours: dict[str, str]) -> None:
    precisions = dict.fromkeys(point.file.precision for section in sections for point in section.points)
    keys = [Line2D([], [], color=colour, linewidth=5, label=method) for method, colour in colours.items()]
    keys += [Line2D([], [], color="0.3", marker=_marker(name), mfc="white", ls="", label=name) for name in precisions]
    keys.append(Line2D([], [], color="0.45", marker="o", mfc="0.3", mec="0.3", label="filled: on the front"))
    keys.append(Line2D([], [], color="0.3", marker="+", ms=10, mew=0.8, ls="", label="95% intervals"))
    columns = len(keys) if len(keys) <= 4 else (len(keys) + 1) // 2
    figure.legend(handles=keys, loc="lower center", ncols=columns, frameon=False, fontsize=8, handlelength=1.6)
