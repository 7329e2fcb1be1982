"""Pruning's plots: accuracy against sparsity and size, sparsity by layer, and how the masks moved in training."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from effbench.points import Point
from effbench.reports.labels import shortened
from effbench.reports.style import COLOURS, Chart
from effbench.reports.techniques import unchained
from effbench.results import Results

_RULES = ("feedback", "dpf", "incremental", "one-shot", "snip", "narrow")  # Each has one colour in every plot.
_GRANULARITIES = {"weights": ("o", "-"), "2:4": ("D", ":"), "channels": ("s", "--")}  # Marker and line.
_DIAGNOSTICS = {
    "pruning_error": "Pruning error, ‖w − m·w‖² / ‖w‖²",  # noqa: RUF001
    "mask_flips_pct": "Mask flips in the epoch (% of entries)",
    "revived_pct": "Revivals in the epoch (% of entries)",
    "unsettled_pct": "Weights whose mask has yet to change (%)",
}
_MAX_LAYER_NAMES = 30
_MAX_LAYER_ROWS = 24


@dataclass(frozen=True, slots=True)
class _Series:
    """The files of one rule, granularity and precision, from the least pruned to the most."""

    rule: str
    granularity: str
    precision: str
    points: list[Point]

    @property
    def style(self) -> dict[str, Any]:
        marker, line = _GRANULARITIES[self.granularity]
        colour = COLOURS[_RULES.index(self.rule)]
        if len({_facts(point)["sparsity"] for point in self.points}) < len(self.points):
            line = ""  # They come from different networks, which no line joins.
        face = colour if self.precision == "float32" else "white"
        return {"color": colour, "marker": marker, "linestyle": line, "mfc": face, "ms": 4.5, "linewidth": 1.2}

    @property
    def label(self) -> str:
        details = [detail for detail in (self.granularity, self.precision) if detail not in ("weights", "float32")]
        return ", ".join([self.rule, *details])


def charts(results: Results) -> list[Chart]:
    points = results.points_with_most(_is_pruned)
    every = _series(unchained(list(filter(_is_pruned, points))))
    floats = [series for series in every if series.precision == "float32"] or every
    if not floats:
        return []
    dense = [point for point in points if point.file.method == "dense"]
    found = [
        Chart(
            "pruning-sparsity",
            "Accuracy against sparsity for each pruning rule, with 95% intervals. The line is the dense network.",
            _against_sparsity(floats, dense),
        ),
        Chart(
            "pruning-size",
            "Accuracy against file size. Pruning single weights makes a file smaller, not faster.",
            _against_size(every, dense),
        ),
        Chart("pruning-layers", "The share of each layer's weights that is gone.", _by_layer(floats)),
    ]
    if curves := _curves(floats, results):
        caption = "How the masks moved in training, for the sparsest variant of each rule."
        found.append(Chart("pruning-training", caption, _over_training(curves)))
    return found


def _is_pruned(point: Point) -> bool:
    return "pruning" in point.file.facts and point.top1_pct is not None


def _facts(point: Point) -> dict[str, Any]:
    return dict(point.file.facts["pruning"])


def _series(points: Sequence[Point]) -> list[_Series]:
    grouped = defaultdict(list)
    for point in points:
        grouped[_facts(point)["rule"], _facts(point)["granularity"], point.file.precision].append(point)
    return [_Series(*key, sorted(group, key=lambda p: _facts(p)["sparsity"])) for key, group in grouped.items()]


def _figure(rows: int, columns: int, height_in: float) -> tuple[Figure, list[Axes]]:
    figure = Figure((9, height_in))
    margins = {"left": 0.075, "right": 0.78, "top": 1 - 0.3 / height_in, "bottom": 0.55 / height_in}
    grid = figure.subplots(rows, columns, squeeze=False, gridspec_kw={**margins, "wspace": 0.25, "hspace": 0.35})
    return figure, list(grid.flat)


def _with_legend(figure: Figure) -> Figure:
    keys = {text: key for axes in figure.axes for key, text in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(keys.values(), keys, loc="center left", bbox_to_anchor=(0.785, 0.5), fontsize=8)
    return figure


def _accuracies(axes: Axes, across: Sequence[float], points: Sequence[Point], **style: Any) -> None:
    scores = [point.top1_pct for point in points if point.top1_pct]
    axes.plot(across, [score.value for score in scores], **style)
    axes.vlines(across, [s.low for s in scores], [s.high for s in scores], style["color"], linewidth=0.7, alpha=0.5)
    axes.set_ylabel("Top-1 accuracy (%)")


def _against_sparsity(every: Sequence[_Series], dense: Sequence[Point]) -> Figure:
    panels = {
        "Weights removed (%)": [series for series in every if series.granularity != "channels"],
        "Multiply-adds removed, as asked (%)": [series for series in every if series.granularity == "channels"],
    }
    panels = {title: members for title, members in panels.items() if members}
    figure, grid = _figure(1, len(panels), 3.8)
    for axes, (title, members) in zip(grid, panels.items(), strict=True):
        for series in members:
            # The kept share on a log scale, which parts 90% from 97%.
            kept_pct = [100 * (1 - _facts(point)["sparsity"]) for point in series.points]
            _accuracies(axes, kept_pct, series.points, label=series.label, **series.style)
        if dense and dense[0].top1_pct:
            axes.axhline(dense[0].top1_pct.value, color="black", linewidth=0.9, label="dense")
        ticks = {100 * (1 - _facts(point)["sparsity"]) for series in members for point in series.points}
        axes.set(xscale="log", xlabel=title)
        axes.set_xticks(list(ticks), [f"{100 - kept:.4g}" for kept in ticks])
        axes.minorticks_off()
        axes.invert_xaxis()
    return _with_legend(figure)


def _against_size(every: Sequence[_Series], dense: Sequence[Point]) -> Figure:
    figure, (axes,) = _figure(1, 1, 3.8)
    for point in dense:
        face = "black" if point.file.precision == "float32" else "white"
        style = {"color": "black", "marker": "*", "mfc": face, "ms": 9, "linestyle": ""}
        _accuracies(axes, [point.file.size_bytes / 1e3], [point], label=f"dense, {point.file.precision}", **style)
    for series in every:
        sizes_kb = [point.file.size_bytes / 1e3 for point in series.points]
        _accuracies(axes, sizes_kb, series.points, label=series.label, **series.style)
    axes.set(xscale="log", xlabel="File size (kB)")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    return _with_legend(figure)


def _by_layer(every: Sequence[_Series]) -> Figure:
    rows = {point.variant: _facts(point)["layer_sparsity_pct"] for series in every for point in series.points}
    rows = {shortened(name): rows[name] for name in list(rows)[:: -(-len(rows) // _MAX_LAYER_ROWS)]}
    layers = list(dict.fromkeys(name for row in sorted(rows.values(), key=len, reverse=True) for name in row))
    height_in = 1.5 + 0.2 * max(len(rows), 5)
    figure = Figure((9, height_in))
    axes = figure.add_axes((0.23, 1.3 / height_in, 0.67, 1 - 1.5 / height_in))
    values = [[row.get(name, 0.0) for name in layers] for row in rows.values()]
    image = axes.imshow(values, aspect="auto", cmap="cividis", vmin=0, vmax=100, interpolation="nearest")
    if len(layers) <= _MAX_LAYER_NAMES:
        for y, row in enumerate(values):
            for x, value in enumerate(row):
                colour = "black" if value > 55 else "white"
                # Only a layer that is really gone may read 100.
                axes.text(x, y, f"{value + 1e-6:.3f}"[:-4], ha="center", va="center", size=6.5, color=colour)
    named = range(0, len(layers), -(-len(layers) // _MAX_LAYER_NAMES))
    axes.set_xticks(named, [layers[index] for index in named], rotation=60, ha="right", rotation_mode="anchor", size=7)
    axes.set_yticks(range(len(rows)), rows, size=8)
    axes.grid(False)
    figure.colorbar(image, axes.inset_axes((1.02, 0, 0.02, 1)), label="Weights removed (%)")
    return figure


def _curves(every: Sequence[_Series], results: Results) -> list[tuple[_Series, dict[str, list[float]]]]:
    histories = {name: record.history for name, record in results.trainings}
    found = []
    for series in every:
        point = series.points[-1]
        history = histories.get(point.file.variant.removesuffix(f"-{series.precision}"), [])
        curves = {key: [epoch[key] for epoch in history if key in epoch] for key in _DIAGNOSTICS}
        if curves["pruning_error"]:
            found.append((series, curves | {"unsettled_pct": _facts(point).get("unsettled_pct", [])}))
    return found


def _over_training(curves: Sequence[tuple[_Series, dict[str, list[float]]]]) -> Figure:
    figure, grid = _figure(2, 2, 5.4)
    for axes, (key, title) in zip(grid, _DIAGNOSTICS.items(), strict=True):
        for series, values in curves:
            epochs, label = range(1, len(values[key]) + 1), series.points[-1].variant
            axes.plot(epochs, values[key], label=label, markevery=max(1, len(epochs) // 12), **series.style)
        axes.set_title(title, loc="left", size=9)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for axes in grid[2:]:
        axes.set_xlabel("Epoch")
    return _with_legend(figure)
