"""What a section's figures come to, in words."""

from __future__ import annotations

from typing import TYPE_CHECKING

from effbench import accuracy
from effbench.wording import counted, times
from effbench_devices.statistics import Estimate, ratio

if TYPE_CHECKING:
    from effbench.points import Point
    from effbench.results import Section

ALLOWED_DROP_POINTS = 1.0


def recommended(section: Section) -> Point:
    """The fastest variant that keeps the reference's accuracy. It is chosen on validation images alone."""
    best, keeping, plain_int8 = section.points[0], eligible(section), section.plain_int8
    # A technique must earn its place: the plainer file stays unless it is clearly beaten.
    for rivals in ([point for point in keeping if point is plain_int8], keeping):
        faster = [point for point in rivals if ratio(point.speedup, best.speedup).low > 1]
        best = max(faster, key=lambda point: point.speedup.value, default=best)
    return best


def eligible(section: Section) -> list[Point]:
    """The variants that keep the reference's accuracy on the validation images."""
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
    if not eligible(section):
        return [f"{reference.variant} could not be scored, so there is no accuracy to hold the others to."]
    limit = ""
    if reference.accuracy:
        limit = f" within {ALLOWED_DROP_POINTS:g} point of {reference.variant} on the validation images"
    if best is reference:
        sentences = [f"No variant{limit} is clearly faster than {reference.variant}."]
    else:
        sentences = [
            f"{best.variant} is the fastest variant{limit}: {times(best.speedup)} as fast as {reference.variant}."
        ]
        sentences += accuracy_sentences(section, best)
        if (gap := held_out_gap(section, best)) and gap.high < -ALLOWED_DROP_POINTS:
            sentences.append("So it loses more than the validation images suggested.")
        if best.energy_mj and reference.energy_mj:
            sentences.append(f"It takes {times(ratio(best.energy_mj, reference.energy_mj))} the energy.")
    if plain_int8:
        sentences.append(_int8_sentence(best, best is reference, plain_int8, plain_int8 in eligible(section)))
    return sentences


def held_out_gap(section: Section, point: Point) -> Estimate | None:
    """Its accuracy less the reference's, on the test images that no choice has looked at."""
    ours, theirs = point.accuracy, section.points[0].accuracy
    return accuracy.difference(ours.held_out.correct, theirs.held_out.correct) if ours and theirs else None


def accuracy_sentences(section: Section, chosen: Point) -> list[str]:
    """What a variant that was chosen on the validation images scores on the others."""
    if not chosen.accuracy:
        return [f"Its accuracy was not {'measured' if section.setting.data else 'compared, which takes --data'}."]
    hits, gap = chosen.accuracy.held_out, held_out_gap(section, chosen)
    ours = accuracy.top1(hits.correct)
    opening = f"On {hits.count:,} test images that had no part in that choice, it scores {ours.value:.2f}%"
    if gap is None or chosen.variant == section.points[0].variant:
        return [f"{opening} ({ours.low:.2f} to {ours.high:.2f})."]
    sentences = [
        f"{opening} against {ours.value - gap.value:.2f}%: {gap.value:+.2f} points ({gap.low:+.2f} to {gap.high:+.2f})"
        + (", which cannot be told from no change." if gap.covers(0) else ".")
    ]
    if (worst := section.worst_class(chosen)) and worst.is_lost:
        sentences.append(
            f"It loses the class {worst.name}: {worst.right:,} of {counted(worst.images, 'test image')} right, "
            f"where {section.points[0].variant} has {worst.reference_right:,}."
        )
    return sentences


def _int8_sentence(best: Point, is_reference: bool, plain_int8: Point, is_eligible: bool) -> str:
    if plain_int8.speedup.low <= 1:
        return f"Plain int8 does not pay here: it is {times(plain_int8.speedup)} as fast as float32."
    gain = ratio(best.speedup, plain_int8.speedup)
    if best is not plain_int8 and gain.low > 1:
        return f"It is {times(gain)} as fast as plain int8."
    if is_reference and not is_eligible:
        return f"Plain int8 is {times(plain_int8.speedup)} as fast, but did not keep that accuracy."
    if is_eligible:
        return "No variant of that accuracy is clearly faster than plain int8 here."
    return "It is not clearly faster than plain int8, which did not keep that accuracy on the validation images."
