"""Adaptive depth's plots: accuracy against depth beside the paper's baselines, and each block's residual."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from effbench.points import Point
from effbench.reports.style import COLOURS, Chart
from effbench.results import Results

_KINDS = {"adaptive": ("adaptive", "o"), "separate": ("trained separately", "s"), "dropped": ("blocks dropped", "v")}
_MAX_BLOCK_NAMES = 24


def charts(results: Results) -> list[Chart]:
    points = results.points_with_most(_is_ours)
    families = defaultdict(list)
    for point in filter(_is_ours, points):
        families[point.file.variant.removesuffix(f"-{_facts(point)['skips']}")].append(point)
    found = []
    if scored := {name: family for name, family in families.items() if all(p.top1_pct and p.file.macs for p in family)}:
        caption = (
            "Accuracy against multiply-adds, with 95% intervals. Each line joins the variants that skip stages from "
            "the input onwards, and the star is the reference."
        )
        found.append(Chart("adaptive-depth-accuracy", caption, _against_macs(scored, points[0])))
    if measured := {name: p for name, family in families.items() for p in family if "residuals" in _facts(p)}:
        caption = "How much each block changes its input, at full depth. Skippable blocks are hatched."
        found.append(Chart("adaptive-depth-residuals", caption, _residuals(measured, list(families))))
    return found


def _is_ours(point: Point) -> bool:
    return "adaptive_depth" in point.file.facts and point.file.precision == "float32"


def _facts(point: Point) -> dict[str, Any]:
    facts: dict[str, Any] = point.file.facts["adaptive_depth"]
    return facts


def _against_macs(families: dict[str, list[Point]], reference: Point) -> Figure:
    figure = Figure((7, 4.2), layout="constrained")
    axes = figure.subplots()
    for index, (name, family) in enumerate(families.items()):
        rows = [(p.file.macs / 1e6, s.value, s.low, s.high) for p in family if p.file.macs and (s := p.top1_pct)]
        macs, values, lows, highs = np.array(rows).T
        kind, marker = _KINDS[_facts(family[0])["kind"]]
        colour, label = COLOURS[index % len(COLOURS)], f"{name} ({kind})"
        errors = [values - lows, highs - values]
        axes.errorbar(macs, values, errors, fmt=marker, ms=4.5, elinewidth=0.6, color=colour, label=label)
        ladder = [at for at in np.argsort(macs) if "FT" not in _facts(family[at])["skips"]]
        axes.plot(macs[ladder], values[ladder], color=colour, linewidth=1.1)
        for at in ladder if index == 0 else []:
            place = macs[at], highs[at]
            axes.annotate(_facts(family[at])["skips"], place, (0, 2), textcoords="offset points", ha="center", size=7)
    if reference.top1_pct and reference.file.macs:
        axes.plot(reference.file.macs / 1e6, reference.top1_pct.value, "k*", ms=10, label=reference.variant)
    axes.set(xlabel="Multiply-adds for an image (millions)", ylabel="Top-1 accuracy (%)")
    axes.legend()
    return figure


def _residuals(measured: dict[str, Point], names: Sequence[str]) -> Figure:
    figure = Figure((7, 3.4), layout="constrained")
    axes = figure.subplots()
    blocks = sorted({(row["stage"], row["block"]) for p in measured.values() for row in _facts(p)["residuals"]})
    width, keys = 0.8 / len(measured), []
    for index, (name, point) in enumerate(measured.items()):
        rows, colour = _facts(point)["residuals"], COLOURS[names.index(name) % len(COLOURS)]
        lefts = [blocks.index((row["stage"], row["block"])) - 0.4 + index * width for row in rows]
        hatches = ["////" if row["skippable"] else "" for row in rows]
        axes.bar(lefts, [row["size"] for row in rows], width, align="edge", color=colour, hatch=hatches, ec="white")
        kind = "adaptive" if _facts(point)["kind"] == "adaptive" else "ordinary"
        keys.append(Patch(color=colour, label=f"{name} ({kind} network)"))
    step = 1 + len(blocks) // _MAX_BLOCK_NAMES
    axes.set_xticks(range(0, len(blocks), step), [f"{stage}.{block}" for stage, block in blocks[::step]])
    axes.set(xlabel="Stage and block", ylabel="‖output − input‖ / ‖input‖")  # noqa: RUF001
    axes.grid(False, axis="x")
    figure.legend(handles=keys, loc="outside upper center", ncols=2)
    return figure
