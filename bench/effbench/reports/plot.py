"""The static plot: a row for each condition, with a panel for latency and one for energy."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, nan

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from effbench.front import undominated
from effbench.points import Point
from effbench.reports import labels, view
from effbench.reports.style import method_colours
from effbench.results import Results, Section
from effbench.wording import counted, heading, one_line
from effbench_devices.statistics import Estimate

_MARKERS = {"float32": "o", "float16": "D", "int8": "s", "w8a8": "^", "w4a8": "v", "w4a4": "P", "w3a3": "X"}
_PANEL_IN = (6.0, 3.9)
_LEFT_IN, _RIGHT_IN, _ABOVE_IN, _BELOW_IN, _LEGEND_ROW_IN = 0.75, 0.25, 0.4, 0.6, 0.18
_MAX_PANELS = 6
_LABELS_IN_PANEL, _LABELS_IN_ALL = 14, 36
_CROWDED_FROM_POINTS = 30
_LOG_FROM_RANGE = 6
_FAR_BELOW_POINTS = 15

Drawn = dict[Point, tuple[Estimate, Estimate]]


@dataclass(frozen=True, slots=True)
class _Axis:
    title: str
    of: Callable[[Point], Estimate | None]


_LATENCY = _Axis("Latency of one call (ms)", lambda point: point.latency_ms)
_ENERGY = _Axis("Energy per image (mJ)", lambda point: point.energy_mj)
_ACCURACY = _Axis("Top-1 accuracy (%)", lambda point: point.top1_pct)
_SIZE = _Axis("File size (kB)", lambda point: Estimate(1, 1, 1).scaled(point.file.size_bytes / 1e3))


def compose(results: Results) -> Figure:
    costs = [_LATENCY, _ENERGY] if any(p.energy_mj for s in results.sections for p in s.points) else [_LATENCY]
    sections = view.featured(results.sections, _MAX_PANELS // len(costs))
    colours = method_colours(point.file.method for section in sections for point in section.points)
    keys, key_columns = _keys(sections, colours), 3 * len(costs)
    # Fixed margins: a layout engine would draw everything once more, and would move the panels under their labels.
    cell_in = (_LEFT_IN + _PANEL_IN[0] + _RIGHT_IN, _ABOVE_IN + _PANEL_IN[1] + _BELOW_IN)
    legend_in = 0.15 + _LEGEND_ROW_IN * -(-len(keys) // key_columns)
    width_in, height_in = cell_in[0] * len(costs), cell_in[1] * len(sections) + legend_in
    figure = Figure((width_in, height_in))
    FigureCanvasAgg(figure)
    label_count = min(_LABELS_IN_PANEL, _LABELS_IN_ALL // (len(sections) * len(costs)))
    for row, section in enumerate(sections):
        for column, cost in enumerate(costs):
            if any(map(cost.of, section.points)):
                left_in = column * cell_in[0] + _LEFT_IN
                bottom_in = height_in - (row + 1) * cell_in[1] + _BELOW_IN
                box = (left_in / width_in, bottom_in / height_in, _PANEL_IN[0] / width_in, _PANEL_IN[1] / height_in)
                _panel(figure.add_axes(box), section, cost, colours, label_count)
    if len(sections) < len(results.sections):
        text = f"{len(sections)} of {len(results.sections)} conditions"
        figure.text(1 - _RIGHT_IN / width_in, 1 - 0.05 / height_in, text, ha="right", va="top", size=8, color="0.35")
    figure.legend(handles=keys, loc="lower center", ncols=key_columns, fontsize=8, handlelength=1.6, columnspacing=1.2)
    return figure


def accuracy_floor_pct(section: Section) -> float | None:
    """Where to cut the axis, if a few collapsed variants would squeeze all the others into a line."""
    scores_pct = [point.top1_pct.value for point in section.points if point.top1_pct]
    named_pct = [point.top1_pct.value for point in view.roles(section) if point.top1_pct]
    edge_pct = min([max(scores_pct, default=inf) - _FAR_BELOW_POINTS, *named_pct])
    kept_pct = [score for score in scores_pct if score >= edge_pct]
    return min(kept_pct) if 2 * len(scores_pct) / 3 <= len(kept_pct) < len(scores_pct) else None


def _panel(axes: Axes, section: Section, across: _Axis, colours: dict[str, str], label_count: int) -> None:
    up = _ACCURACY if any(point.top1_pct for point in section.points) else _SIZE
    pairs = {point: (across.of(point), up.of(point)) for point in section.points}
    every = {point: (x, y) for point, (x, y) in pairs.items() if x and y}
    floor_pct = accuracy_floor_pct(section)
    drawn = {point: (x, y) for point, (x, y) in every.items() if floor_pct is None or y.value >= floor_pct}
    if len(drawn) < len(every):
        text = f"Not shown: {counted(len(every) - len(drawn), 'variant')} under {floor_pct:.1f}%"
        axes.text(1, 0.01, text, transform=axes.transAxes, ha="right", va="bottom", size=8, color="0.35")
    roles = view.roles(section)
    _marks(axes, drawn, colours, roles)
    centres = {point: (x.value, y.value) for point, (x, y) in drawn.items()}
    edge = list(centres)
    if up is _ACCURACY:
        on_edge = undominated([(x, -y) for x, y in centres.values()])
        edge = sorted((point for point, kept in zip(centres, on_edge, strict=True) if kept), key=centres.__getitem__)
        steps = [centres[point] for point in edge]
        axes.step([x for x, _ in steps], [y for _, y in steps], where="post", color="0.45", linewidth=1.1, zorder=2)
    if section.plain_int8 in centres:
        axes.axvline(centres[section.plain_int8][0], color="black", linestyle=":", linewidth=0.9, zorder=0)
    _frame(axes, section, across, up, list(centres.values()))
    others = [point for point in (centres if len(centres) <= label_count // 2 else edge) if point not in roles]
    others = others[:: -(-len(others) // (label_count - len(roles))) or 1]
    texts = [(_label(point, roles.get(point)), *centres[point]) for point in [*roles, *others] if point in centres]
    if texts:
        # In a crowd, a label may cover points that are off the front, or there would be no room for any.
        avoided = [*edge, *roles] if len(centres) > 5 * _CROWDED_FROM_POINTS else centres
        labels.place(axes, texts, [centres[point] for point in avoided if point in centres])


def _marks(axes: Axes, drawn: Drawn, colours: dict[str, str], roles: dict[Point, str]) -> None:
    crowded = len(drawn) >= _CROWDED_FROM_POINTS
    groups: dict[tuple[str, str, bool], Drawn] = defaultdict(dict)
    for point, pair in drawn.items():
        groups[point.file.method, point.file.precision, point.on_front][point] = pair
    for (method, precision, on_front), group in groups.items():
        colour, xs, ys = colours[method], list[float](), list[float]()
        for point, (x, y) in group.items():
            if on_front or point in roles or not crowded:
                xs += [x.low, x.high, nan, x.value, x.value, nan]
                ys += [y.value, y.value, nan, y.low, y.high, nan]
        if xs:
            axes.plot(xs, ys, color=colour, linewidth=0.8, alpha=0.5 if on_front else 0.25, zorder=1)
        if starts := [(x.value, score) for point, (x, _) in group.items() for score in point.starts_top1_pct[1:]]:
            axes.plot(*zip(*starts, strict=True), "_", color=colour, ms=5, mew=0.9, zorder=2)
        axes.plot(
            *zip(*((x.value, y.value) for x, y in group.values()), strict=True),
            _marker(precision),
            color=colour,
            mfc=colour if on_front else "white",
            ms=4.5 if crowded and not on_front else 6,
            mew=0.8,
            zorder=3 + on_front,
        )


def _frame(axes: Axes, section: Section, across: _Axis, up: _Axis, centres: list[tuple[float, float]]) -> None:
    axes.set(xlabel=across.title, ylabel=up.title)
    axes.set_title(one_line(heading(section.setting)), loc="left", size=9.5, y=1.01)
    for index, (axis, set_scale) in enumerate([(axes.xaxis, axes.set_xscale), (axes.yaxis, axes.set_yscale)]):
        values = [centre[index] for centre in centres]
        if values and (index == 0 or up is _SIZE) and max(values) > _LOG_FROM_RANGE * min(values):
            set_scale("log")
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(values) < 1000 * min(values) else (1,)))
            axis.set_minor_formatter(NullFormatter())
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.margins(0.12)


def _label(point: Point, role: str | None) -> str:
    return labels.shortened(point.variant) + (f" ({role})" if role else "")


def _marker(precision: str) -> str:
    return _MARKERS.get(precision, "*")


def _keys(sections: Sequence[Section], colours: dict[str, str]) -> list[Line2D]:
    points = [point for section in sections for point in section.points]
    precisions = dict.fromkeys(point.file.precision for point in points)
    keys = [Line2D([], [], color=colour, linewidth=5, label=one_line(method)) for method, colour in colours.items()]
    keys += [Line2D([], [], color="0.3", marker=_marker(name), mfc="white", ls="", label=name) for name in precisions]
    keys.append(Line2D([], [], color="0.45", marker="o", mfc="0.3", mec="0.3", label="filled: on the front"))
    keys.append(Line2D([], [], color="0.3", marker="+", ms=10, mew=0.8, ls="", label="95% intervals"))
    if any(point.starts_top1_pct for point in points):
        keys.append(Line2D([], [], color="0.3", marker="_", ls="", label="other random starts"))
    return keys
