"""Quantization's plots: accuracy against bits, the synthetic images, and how hard they are."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from effbench.points import Point
from effbench.reports.style import Chart
from effbench.reports.techniques import unchained
from effbench.results import Results

_MARKERS = "osD^vP"
_GRID_COLUMNS = 10
_MAX_SETS = 3


def charts(results: Results) -> list[Chart]:
    points = results.points_with_most(_is_quantized)
    quantized = unchained(list(filter(_is_quantized, points)))
    found = []
    if scored := [point for point in quantized if point.top1_pct]:
        caption = "Accuracy against bits for each method, with 95% intervals. The dashed line is the float network."
        found.append(Chart("quantization-bits", caption, _against_bits(scored, points[0])))
    # Every width that was made from one set of images carries the same sample of it.
    portraits = {_facts(point)["images"]: _facts(point) for point in quantized if "images" in _facts(point)}
    if sets := list(portraits.values())[:_MAX_SETS]:
        found.append(Chart("quantization-images", "Synthetic images, made from the network alone.", _images(sets)))
        caption = "How hard the float network finds the images: 1 less the probability that it gives their class."
        found.append(Chart("quantization-difficulty", caption, _difficulty(sets, points[0])))
    return found


def _is_quantized(point: Point) -> bool:
    return "quantization" in point.file.facts


def _facts(point: Point) -> dict[str, Any]:
    facts: dict[str, Any] = point.file.facts["quantization"]
    return facts


def _against_bits(points: Sequence[Point], reference: Point) -> Figure:
    figure = Figure((7, 4.2), layout="constrained")
    axes = figure.subplots()
    bits = {p.file.precision: (_facts(p)["weight_bits"], _facts(p)["activation_bits"]) for p in points}
    widths = sorted(bits, key=bits.__getitem__, reverse=True)
    series = defaultdict(list)
    for point in points:
        if score := point.top1_pct:
            series[_facts(point)["kind"]].append(
                (widths.index(point.file.precision), score.value, score.low, score.high)
            )
    for index, (kind, rows) in enumerate(series.items()):
        places, values, lows, highs = np.array(sorted(rows)).T
        places += 0.04 * (index - (len(series) - 1) / 2)  # Side by side, so that the intervals can be seen.
        marker = _MARKERS[index % len(_MARKERS)]
        line = "-" if len(set(places)) == len(places) else ""  # Files of one width come from different networks.
        axes.errorbar(places, values, [values - lows, highs - values], fmt=marker + line, ms=4.5, lw=1.1, label=kind)
    if reference.top1_pct:
        axes.axhline(reference.top1_pct.value, color="black", linestyle="--", linewidth=0.9)
    axes.set_xticks(range(len(widths)), [width.upper() for width in widths])
    axes.set(xlabel="Bits of the weights and the activations", ylabel="Top-1 accuracy (%)")
    axes.legend(loc="lower left")
    return figure


def _images(sets: Sequence[dict[str, Any]]) -> Figure:
    figure = Figure((7, 1.8 * len(sets)), layout="constrained")
    for axes, facts in zip(figure.subplots(len(sets), squeeze=False)[:, 0], sets, strict=True):
        images = np.frombuffer(base64.b64decode(facts["images"]), np.uint8).reshape(facts["images_shape"])
        framed = np.pad(images, [(0, -len(images) % _GRID_COLUMNS), (1, 1), (1, 1), (0, 0)], constant_values=255)
        sheet = np.vstack([np.hstack(row) for row in framed.reshape(-1, _GRID_COLUMNS, *framed.shape[1:])])
        axes.imshow(np.broadcast_to(sheet, (*sheet.shape[:2], 3)), interpolation="nearest")
        axes.set_title(facts["images_kind"], loc="left", size=9)
        axes.set_axis_off()
    return figure


def _difficulty(sets: Sequence[dict[str, Any]], reference: Point) -> Figure:
    figure = Figure((7, 3.4), layout="constrained")
    axes = figure.subplots()
    histograms = [(facts["images_kind"], facts["difficulty_counts"], None) for facts in sets]
    real = [("real test images", reference.accuracy.difficulty_counts, "0.25")] if reference.accuracy else []
    for index, (label, counts, colour) in enumerate([*histograms, *real]):
        width = 0.85 / len(counts) / (len(histograms) + len(real))
        lefts = (np.arange(len(counts)) + 0.075) / len(counts) + index * width
        axes.bar(lefts, 100 * np.array(counts) / sum(counts), width, align="edge", label=label, color=colour)
    axes.set(xlabel="Difficulty", ylabel="Share of the images (%)", yscale="log", xlim=(0, 1))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return figure
