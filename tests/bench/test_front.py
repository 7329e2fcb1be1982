from itertools import permutations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from effbench import accuracy, front
from effbench.records import AccuracyRecord, Hits
from effbench.results import Section
from effbench.verdict import recommended
from effbench_devices.statistics import Estimate, ratio


def hits(correct):
    return Hits.of(np.arange(1000) < correct)


class point(SimpleNamespace):
    __hash__, __eq__ = object.__hash__, object.__eq__

    def __init__(self, variant, speedup, test=900, validation=900, energy_mj=None, spread=1.02):
        around = Estimate(1, 1, 1) if variant == "dense" else Estimate(1, 1 / spread, spread)
        super().__init__(
            variant=variant,
            path=Path(variant),
            file=SimpleNamespace(method=variant.split("-")[0], precision="int8" if "int8" in variant else "float32"),
            speedup=around.scaled(speedup),
            latency_ms=around.scaled(10 / speedup),
            energy_mj=energy_mj and around.scaled(energy_mj),
            accuracy=AccuracyRecord(
                test=hits(test), validation=hits(validation), held_out=hits(test), difficulty_counts=[]
            ),
            top1_pct=accuracy.top1(hits(test).correct),
            val_top1_pct=validation / 10,
        )


def section(*points):
    return Section(SimpleNamespace(data="images"), None, [point("dense", 1), *points])


def test_ties_do_not_eliminate_each_other_in_any_order():
    costs = {"A": (10, -90), "B": (10, -88), "C": (12, -90), "D": (5, -80), "E": (5, -80)}
    for order in permutations(costs):
        kept = front.undominated([costs[name] for name in order])
        assert {name for name, on_front in zip(order, kept, strict=True) if on_front} == {"A", "D", "E"}


@given(st.lists(st.tuples(*[st.none() | st.integers(0, 3)] * 3), min_size=1, max_size=12))
def test_the_front_agrees_with_brute_force(rows):
    filled = [tuple(99 if cost is None else cost for cost in row) for row in rows]

    def beaten(row):
        return any(other != row and all(a <= b for a, b in zip(other, row, strict=True)) for other in filled)

    assert front.undominated(rows) == [not beaten(row) for row in filled]


@given(
    st.lists(
        st.tuples(
            st.integers(50, 56),
            st.sampled_from([880, 899, 900]),
            st.sampled_from([None, 3, 3.05, 5]),
            st.sampled_from([1, 1.01, 1.05]),
        ),
        min_size=1,
        max_size=8,
    )
)
def test_marks_and_ties_agree_with_brute_force_where_energies_are_missing(rows):
    points = [point(f"v{i}", speed / 25, test, 900, mj, spread) for i, (speed, test, mj, spread) in enumerate(rows)]
    costs = {p: (-row[0], -row[1], row[2] or 99) for p, row in zip(points, rows, strict=True)}

    def beats(a, b):
        return costs[a] != costs[b] and all(x <= y for x, y in zip(costs[a], costs[b], strict=True))

    def alike(a, b):
        energies = (a.energy_mj, b.energy_mj)
        return (
            ratio(a.speedup, b.speedup).covers(1)
            and (ratio(*energies).covers(1) if all(energies) else not any(energies))
            and accuracy.difference(a.accuracy.test.correct, b.accuracy.test.correct).covers(0)
        )

    front.mark(points)

    best = [p for p in points if not any(beats(other, p) for other in points)]
    assert [p for p in points if p.on_front] == best
    assert [p.tied_with for p in points] == [[b.variant for b in best if b is not p and alike(p, b)] for p in points]


def test_a_variant_is_tied_only_if_nothing_tells_it_from_a_point_of_the_front():
    points = [point("best", 2), point("twin", 1.99, 899), point("slower", 1.8), point("worse", 2, 880)]
    front.mark(points)
    assert [(p.on_front, p.tied_with) for p in points] == [(True, []), (False, ["best"]), (False, []), (False, [])]


def test_energy_is_a_third_objective():
    points = [point("fast", 2, energy_mj=5), point("frugal", 1.99, energy_mj=3), point("neither", 1.99, energy_mj=6)]
    front.mark(points)
    assert [(p.on_front, p.tied_with) for p in points] == [(True, []), (True, []), (False, [])]


def test_the_recommendation_is_chosen_on_validation_images_and_scored_on_the_others():
    chosen, lucky = point("chosen", 2, test=850, validation=890), point("lucky", 3, test=950, validation=889)
    results = section(point("dense-int8", 1.5), chosen, lucky)

    assert recommended(results) is chosen
    assert "85.00% against 90.00%: -5.00 points" in results.verdict[1]
    assert "loses more than the validation images suggested" in results.verdict[2]
    assert "1.33x" in results.verdict[-1]


@pytest.mark.parametrize(
    ("others", "winner", "sentence"),
    [
        (
            [point("dense-int8", 2), point("depth", 2.02)],
            "dense-int8",
            "No variant of that accuracy is clearly faster than plain int8",
        ),
        ([point("dense-int8", 0.8), point("depth", 1.01)], "dense", "Plain int8 does not pay here"),
        ([point("dense-int8", 3, validation=800)], "dense", "as fast, but did not keep that accuracy"),
        (
            [point("dense-int8", 3, validation=800), point("depth", 2)],
            "depth",
            "which did not keep that accuracy",
        ),
    ],
)
def test_the_verdict_says_when_compression_does_not_pay(others, winner, sentence):
    assert recommended(section(*others)).variant == winner
    assert sentence in section(*others).verdict[-1]


def test_a_noisy_variant_does_not_hide_a_clear_gain():
    assert recommended(section(point("dense-int8", 1.2), point("depth", 1.25, spread=1.3))).variant == "dense-int8"


def test_nothing_is_recommended_over_a_reference_that_could_not_be_scored():
    results = section(point("depth", 2, validation=100))
    results.points[0].accuracy = results.points[0].val_top1_pct = None
    assert recommended(results).variant == "dense"
    assert "could not be scored" in results.verdict[0]


def test_accuracy_intervals_cover_the_truth_as_often_as_they_claim():
    draws = np.random.default_rng(0).random((2000, 500))
    ours, theirs = draws < 0.9, (draws > 0.03) & (draws < 0.92)

    assert 0.935 < np.mean([accuracy.top1(row).covers(90) for row in ours]) < 0.965
    assert 0.935 < np.mean([accuracy.difference(*pair).covers(1) for pair in zip(ours, theirs, strict=True)]) < 0.965
    perfect = accuracy.top1(np.ones(10, bool))
    assert (perfect.low, perfect.high) == pytest.approx((72.25, 100), abs=0.01)
