import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from effbench.front import undominated
from effbench_methods.once_for_all import costs, learning, spaces
from effbench_methods.once_for_all.accuracy import Samples
from effbench_methods.once_for_all.evolution import Front, evolve

SMALL = spaces.space("small")


def noisy_table(space, seed):
    rng = np.random.default_rng(seed)
    return {entry.key: rng.uniform(1, 2) for entry in space.catalogue}


def made_up_pct(population):
    return 60 + 5 * np.log(costs.macs(SMALL)(population) / 1e5)


@given(st.lists(st.tuples(*[st.integers(1, 5)] * 3), min_size=1, max_size=30), st.sampled_from([1, 2]))
def test_the_front_holds_each_undominated_point_once(rows, cost_count):
    values = np.array(rows, float)[:, : 1 + cost_count]
    front = Front(np.zeros((len(rows), 1), np.int8), -values[:, 0], values[:, 1:]).undominated()
    expected = {tuple(row) for row in values[undominated(values)]}
    assert sorted(map(tuple, np.c_[-front.top1_pct, front.costs])) == sorted(expected)


@settings(max_examples=6)
@given(st.sampled_from(["small", "resnet50"]), st.integers(0, 100))
def test_no_neighbour_of_the_cheapest_subnet_is_cheaper_even_in_a_table_of_noise(name, seed):
    space, rng = spaces.space(name), np.random.default_rng(seed)
    cost = costs.Summed(space, noisy_table(space, seed))
    others = np.where(rng.random((5000, len(space.genes))) < 0.15, space.sample(rng, 5000), cost.cheapest())
    assert cost(others).min() == pytest.approx(cost(cost.cheapest()[None])[0])


def test_a_front_over_two_costs_holds_the_best_of_each_and_limits_are_kept():
    both = [costs.Summed(SMALL, noisy_table(SMALL, seed)) for seed in (0, 1)]
    front = evolve(SMALL, made_up_pct, both, evaluations=2000)
    assert front.costs.min(0) == pytest.approx([cost(cost.cheapest()[None])[0] for cost in both])
    assert front.top1_pct.max() == made_up_pct(SMALL.largest[None])
    assert all(undominated(np.c_[front.costs, -front.top1_pct]))

    limits = np.median(front.costs, axis=0)
    fitting = evolve(SMALL, made_up_pct, both, limits, evaluations=2000)
    assert (fitting.costs <= limits).all()
    assert fitting.top1_pct.max() >= front.within(limits).top1_pct.max() - 0.05
    assert not len(evolve(SMALL, made_up_pct, both, [1, 1], evaluations=40))


def test_the_table_interpolates_between_resolutions():
    genes = np.array([SMALL.largest, SMALL.largest])
    genes[:, 0] = 2, 0
    table = Samples(genes, np.array([90.0, 80.0])).interpolated(SMALL)
    assert (table.genes[:, 0].tolist(), table.top1_pct.tolist()) == ([0, 1, 2], [80, 85, 90])


def test_the_errors_come_from_subnets_that_were_held_out():
    population, rng = learning.to_score(SMALL, 60, 0), np.random.default_rng(0)
    linear_pct = 50 + population @ rng.uniform(size=len(SMALL.genes))
    assert learning.fit(SMALL, Samples(population, linear_pct)).predictor_error_points < 0.3 * linear_pct.std()

    largest_at_each = np.array([[index, *SMALL.largest[1:]] for index in range(3)], np.int8)
    # What each architecture adds is pure noise, which a predictor could learn only by heart.
    numbers = Samples(population, linear_pct).architectures
    noise = learning.fit(SMALL, Samples(population, rng.normal(50, 1, 60)[numbers] + (population[:, 0] == 1)))
    assert noise.predictor_error_points > 0.6
    assert noise.predictor(population).max() <= noise.predictor(largest_at_each).max() + 1e-4
    assert noise.table_error_points == pytest.approx(1)


def test_many_samples_get_hidden_layers_where_those_do_better(monkeypatch):
    monkeypatch.setattr(learning, "_HIDDEN", 32)
    monkeypatch.setattr(learning, "_STEPS", 400)
    population = learning.to_score(SMALL, 500, 0)
    interacting_pct = 80.0 + 3 * (population[:, 2] ^ population[:, 9])
    models = learning.fit(SMALL, Samples(population, interacting_pct))
    assert len(models.predictor.layers) == 4
    assert models.predictor_error_points < 0.5 * interacting_pct.std()
