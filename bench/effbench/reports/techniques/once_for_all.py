"""Once-for-All's plots: what the search predicted for its finalists, against what their files then measured."""

from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from effbench.choosing import target_name
from effbench.points import Point
from effbench.reports.style import COLOURS, Chart
from effbench.results import Results, Section

_MOST_CHARTS = 12


def charts(results: Results) -> list[Chart]:
    found: list[Chart] = []
    for candidate, training in results.trainings:
        facts = training.facts.get("once_for_all", {"targets": {}})
        for section in results.sections:
            name = target_name(section.setting.device, section.setting.condition)
            target = facts["targets"].get(name, {"latency_ms": {}})
            by_variant = {point.variant: point for point in section.points}
            subnets = {
                s: by_variant[f"{candidate}-{s}"] for s in target["latency_ms"] if f"{candidate}-{s}" in by_variant
            }
            if subnets and len(found) < _MOST_CHARTS and f"{candidate}-{name}" not in (chart.name for chart in found):
                caption = _caption(candidate, section, facts, target, subnets)
                found.append(Chart(f"{candidate}-{name}", caption, _figure(facts, target, subnets)))
    return found


def _caption(
    candidate: str, section: Section, facts: dict[str, Any], target: dict[str, Any], subnets: dict[str, Point]
) -> str:
    ratios = [target["latency_ms"][name] / point.latency_ms.value for name, point in subnets.items()]
    error, beyond = (fmean(abs(ratio / scale - 1) for ratio in ratios) for scale in (1, median(ratios)))
    caption = (
        f"The finalists of {candidate} on {section.setting.device}, as predicted and as measured in float32. The table "
        f"was off by {error:.1%} on average, or {beyond:.1%} beyond the factor that all share, which a machine's drift "
        f"can cause. The search used the accuracy {facts['accuracy_model']}, from "
        f"{facts['samples']:,} scored subnets. On held-out ones, the predictor's error was "
        f"{facts['predictor_error_points']:.2f} points"
    )
    table_error = facts["table_error_points"]
    return caption + ("." if table_error is None else f", and that of the table's interpolation {table_error:.2f}.")


def _figure(facts: dict[str, Any], target: dict[str, Any], subnets: dict[str, Point]) -> Figure:
    points = list(subnets.values())
    pairs = {
        "latency (ms)": [(target["latency_ms"][name], p.latency_ms.value) for name, p in subnets.items()],
        "energy (mJ)": [
            (target["energy_mj"][name], p.energy_mj.value)
            for name, p in subnets.items()
            if p.energy_mj and "energy_mj" in target
        ],
        "top-1 (%)": [(facts["top1_pct"][name], p.val_top1_pct) for name, p in subnets.items() if p.val_top1_pct],
    }
    shown = {quantity: values for quantity, values in pairs.items() if values}
    figure = Figure((7, 6), layout="constrained")
    panels = figure.subplot_mosaic([["front"] * len(shown), list(shown)], height_ratios=(1.2, 1))
    for quantity, values in shown.items():
        _against(panels[quantity], quantity, values)
    axes, front = panels["front"], target["front"]
    axes.plot(front["latency_ms"], front["top1_pct"], drawstyle="steps-post", color="0.45", label="predicted front")
    measured = [(point.latency_ms.value, point.val_top1_pct) for point in points if point.val_top1_pct]
    axes.plot([x for x, _ in measured], [y for _, y in measured], "o", color=COLOURS[0], label="measured finalists")
    axes.set(xlabel="Latency (ms)", ylabel="Top-1 on the validation images (%)")
    axes.legend(loc="lower right")
    return figure


def _against(axes: Axes, quantity: str, values: Sequence[tuple[float, float]]) -> None:
    ends = min(map(min, values)), max(map(max, values))
    axes.plot(ends, ends, color="0.45", linewidth=0.9, linestyle="--")
    axes.plot(*zip(*values, strict=True), "o", color=COLOURS[0], ms=4.5)
    axes.locator_params(nbins=4)
    axes.set(xlabel=f"Predicted {quantity}", ylabel=f"Measured {quantity}")
