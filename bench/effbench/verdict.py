"""What a section's figures come to, in words."""

from __future__ import annotations

from typing import TYPE_CHECKING

from effbench import accuracy
from effbench_devices.statistics import Estimate, ratio

if TYPE_CHECKING:
    from effbench.points import Point
    from effbench.results import Section

ALLOWED_DROP_POINTS = 1.0


def recommended(section: Section) -> Point:
    """The fastest variant that keeps the reference's accuracy. It is chosen on validation images alone."""
    best, eligible = section.points[0], _eligible(section)
    # A technique must earn its place: the plainer file stays unless it is clearly beaten.
    for rivals in ([point for point in eligible if point is section.plain_int8], eligible):
        faster = [point for point in rivals if ratio(point.speedup, best.speedup).low > 1]
        best = max(faster, key=lambda point: point.speedup.value, default=best)
    return best


def _eligible(section: Section) -> list[Point]:
    reference_pct = section.points[0].val_top1_pct
    if reference_pct is None:
        return [] if section.setting.data else section.points
    floor_pct = reference_pct - ALLOWED_DROP_POINTS - 1e-9
    return [point for point in section.points if point.val_top1_pct is not None and point.val_top1_pct >= floor_pct]


def verdict(section: Section) -> list[str]:
    reference, best, plain_int8 = section.points[0], recommended(section), section.plain_int8
    if len(section.points) == 1:
        score = f", and scores {reference.top1_pct.value:.2f}%" if reference.top1_pct else ""
        return [f"{reference.variant} takes {reference.latency_ms.value:.3g} ms a call{score}."]
    if not _eligible(section):
        return [f"{reference.variant} could not be scored, so there is no accuracy to hold the others to."]
    limit = ""
    if reference.accuracy:
        limit = f" within {ALLOWED_DROP_POINTS:g} point of {reference.variant} on the validation images"
    if best is reference:
        sentences = [f"No variant{limit} is clearly faster than {reference.variant}."]
    else:
        sentences = [
            f"{best.variant} is the fastest variant{limit}: {_times(best.speedup)} as fast as {reference.variant}."
        ]
        sentences += _accuracy_sentence(best, reference)
        if best.energy_mj and reference.energy_mj:
            sentences.append(f"It takes {_times(ratio(best.energy_mj, reference.energy_mj))} the energy.")
    if plain_int8:
        sentences.append(_int8_sentence(best, plain_int8, plain_int8 in _eligible(section)))
    return sentences


def _accuracy_sentence(best: Point, reference: Point) -> list[str]:
    if not (best.accuracy and reference.accuracy):
        return ["Its accuracy was not compared, which takes --data."]
    ours, theirs = best.accuracy.held_out.correct, reference.accuracy.held_out.correct
    gap = accuracy.difference(ours, theirs)
    return [
        f"On {len(ours):,} test images that had no part in that choice, it scores {100 * ours.mean():.2f}% against "
        f"{100 * theirs.mean():.2f}%: {gap.value:+.2f} points ({gap.low:+.2f} to {gap.high:+.2f})"
        + (", which cannot be told from no change." if gap.covers(0) else ".")
    ]


def _int8_sentence(best: Point, plain_int8: Point, eligible: bool) -> str:
    if plain_int8.speedup.low <= 1:
        return f"Plain int8 does not pay here: it is {_times(plain_int8.speedup)} as fast as float32."
    gain = ratio(best.speedup, plain_int8.speedup)
    if best is not plain_int8 and gain.low > 1:
        return f"It is {_times(gain)} as fast as plain int8."
    if eligible:
        return "No variant of that accuracy is clearly faster than plain int8 here."
    return "It is not clearly faster than plain int8, which did not keep that accuracy on the validation images."


def _times(estimate: Estimate) -> str:
    return f"{estimate.value:.2f}x ({estimate.low:.2f} to {estimate.high:.2f})"
