"""Masks on single weights, and what all rules and granularities share."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from effbench_methods.dense import Dense
from effbench_methods.errors import MethodError
from effbench_methods.export import Exporter, int8
from effbench_methods.interface import Variant
from effbench_methods.plain import FileFormat, Recipe
from effbench_methods.pruning import Pruning
from effbench_methods.pruning.diagnostics import MaskChanges
from effbench_methods.pruning.masks import MaskedNetwork, flattened
from effbench_methods.pruning.rules import Rule, Schedule
from effbench_methods.pruning.selection import keep_largest, protect_two_of_four
from effbench_methods.pruning.weight_training import WeightPruning
from effbench_methods.training.objective import Objective
from effbench_methods.training.step import Passes
from tests.methods import support

PUBLISHED = Rule(regrows=True, pruned_gradient=1.0)
RULES = ["feedback", "dpf", "incremental", "one-shot", "snip", "narrow"]


def fitted(method, folder, source=None, on_step=None, **settings):
    source = source or support.fresh()
    trainer = replace(support.trainer(folder, **{"epochs": 2, **settings}), fine_tuning=source.trained)
    trainer.on_step = on_step or trainer.on_step
    network = method.build(source)
    method.fit(network, trainer)
    return network, method.extract(network, "", trainer), trainer.history


def at_target(network, rule, sparsity):
    return WeightPruning(network, Recipe(epochs=1), Schedule(replace(rule, ramp_share=0), sparsity, 1, 100))


def test_the_ramp_is_cubic_and_then_holds():
    schedule = Schedule(PUBLISHED, 0.9, epochs=10, epoch_steps=16)
    targets = [schedule.target(step) for step in range(160)]

    assert (targets[0], targets[60]) == (0, pytest.approx(0.875 * 0.9))
    assert targets[119] < 0.9
    assert set(targets[120:]) == {0.9}
    assert all(a <= b for a, b in pairwise(targets))
    assert [step for step in range(160) if schedule.refreshes(step)] == [*range(0, 120, 16), 120, 128, 144]


def test_the_published_ramp_moves_once_an_epoch_and_a_frozen_mask_not_at_all():
    schedule = Schedule(replace(PUBLISHED, ramp_by_epoch=True, freeze_share=0.8), 0.9, epochs=4, epoch_steps=64)

    assert len({schedule.target(step) for step in range(256)}) == 4
    assert max(step for step in range(256) if schedule.refreshes(step)) == 192


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40), st.floats(0, 0.999))
def test_exactly_the_smallest_are_masked_and_ties_go_by_index(values, sparsity):
    count = math.floor(sparsity * len(values))

    kept, threshold = keep_largest(torch.tensor(values, dtype=torch.float32), count)

    pruned = sorted(range(len(values)), key=values.__getitem__)[:count]
    assert (~kept).nonzero().flatten().tolist() == sorted(pruned)
    assert threshold == max((values[index] for index in pruned), default=0)


@given(st.lists(st.integers(0, 3), min_size=4, max_size=4))
def test_two_of_four_protects_the_best_two_even_among_equals(values):
    protected = protect_two_of_four(torch.tensor(values, dtype=torch.float32)).isinf()

    assert sorted(np.array(values)[protected.numpy()]) == sorted(values)[2:]


def test_the_gradient_is_that_of_the_masked_network_and_reaches_the_dense_weights(tmp_path):
    trainer, network = support.trainer(tmp_path), MaskedNetwork(support.fresh().network)
    objective, dense, batch = (
        at_target(network, PUBLISHED, 0.8),
        flattened(network.weights()),
        next(trainer.batches.epoch(0)),
    )

    objective.before_step(0, 100)
    Passes(objective, trainer.hardware)(*batch)
    objective.before_update()

    plain, masks = network.extract()
    Passes(Objective(plain.train(), trainer.recipe), trainer.hardware)(*batch)
    gradient = flattened([weight.grad for weight in network.weights()])
    assert torch.equal(gradient, flattened([plain.get_parameter(name).grad for name in masks]))
    assert gradient[~network.mask].count_nonzero() > 0.9 * (~network.mask).sum()
    assert torch.equal(flattened(network.weights()), dense)
    assert (~network.mask).sum() == math.floor(0.8 * len(dense))
    assert "linear.weight" not in masks


def test_a_masked_weight_does_not_matter_until_the_next_refresh():
    network = MaskedNetwork(support.fresh().network).eval()
    objective = at_target(network, PUBLISHED, 0.5)

    def output_at(step):
        objective.before_step(step, 100)
        logits = network(support.pixels())
        objective.before_update()
        return logits

    before = output_at(0)
    dense, error = flattened(network.weights()).abs(), objective.pruning_error()
    assert dense[~network.mask].max() <= dense[network.mask].min()
    assert 0 < error <= 0.5
    with torch.no_grad():
        for weight, mask in zip(network.weights(), network.by_layer(network.mask).values(), strict=True):
            weight[~mask] *= 10

    assert torch.equal(output_at(15), before)
    assert not torch.equal(output_at(16), before)


@pytest.mark.parametrize(
    ("pruned_gradient", "path"), [(1.0, [(1, 0.8), (1, 1.1), (1.1, 1.29)]), (0.0, [(1, 0.5), (1, 0.5), (1, 0.5)])]
)
def test_feedback_revives_a_pruned_weight(pruned_gradient, path):
    backbone = nn.Sequential(nn.Linear(2, 1, bias=False), nn.Linear(1, 1))
    backbone[0].load_state_dict({"weight": torch.tensor([[1, 0.5]])})
    network = MaskedNetwork(backbone)
    objective = at_target(network, replace(PUBLISHED, pruned_gradient=pruned_gradient, refresh_steps=1), 0.5)
    (weight,), masks = network.weights(), []
    optimiser = torch.optim.SGD([weight], lr=0.1)

    for step, expected in enumerate(path):
        objective.before_step(step, 100)
        optimiser.zero_grad()
        (0.5 * (weight - torch.tensor([1, 3])).square().sum()).backward()
        objective.before_update()
        optimiser.step()
        masks.append(network.mask.tolist())
        assert weight[0].tolist() == pytest.approx(expected)

    assert masks == [[True, False], [True, False], [False, True] if pruned_gradient else [True, False]]


def test_the_soft_threshold_follows_its_equation():
    network = MaskedNetwork(nn.Sequential(nn.Linear(5, 1), nn.Linear(1, 1)), soft_threshold=True)
    dense = torch.tensor([0.0, -1.0, 2.0, -3.0, 1.0])

    network.refresh(dense.abs(), 0.6)

    assert network.masked(dense).tolist() == pytest.approx([0, 0, 7 ** (1 / 3), -(26 ** (1 / 3)), 0], abs=1e-6)


def test_a_layer_of_small_weights_keeps_one_for_each_filter():
    backbone = support.fresh().network
    with torch.no_grad():
        backbone.layer2[0].conv1.weight.mul_(1e-3)
    network = MaskedNetwork(backbone, soft_threshold=True)

    network.refresh(flattened(network.weights()).abs(), 0.5)

    plain, masks = network.extract()
    assert masks["layer2.0.conv1.weight"].sum() == 32
    assert (plain.layer2[0].conv1.weight.abs() > 1e-7).sum() == 32
    assert (~network.mask).sum() == len(network.mask) // 2


def test_flips_and_revivals_are_counted_at_every_refresh():
    changes = MaskChanges(torch.tensor([1, 1, 1, 0]).bool())
    for mask in ([0, 1, 1, 0], [1, 0, 1, 0]):
        changes.record(torch.tensor(mask).bool())

    assert changes.figures() == {"pruned_pct": 50, "mask_flips_pct": 75, "revived_pct": 25}
    assert changes.flipped.tolist() == [True, True, False, False]


@pytest.mark.parametrize("rule", ["feedback", "dpf"])
def test_no_sparsity_is_dense_training(rule, tmp_path):
    _, pruned, _ = fitted(Pruning(rule=rule, sparsity=0), tmp_path / "pruned")
    _, dense, _ = fitted(Dense(), tmp_path / "dense")

    assert support.same_state(pruned.network, dense.network)


@pytest.mark.parametrize("rule", RULES[:5])
def test_each_rule_reaches_its_sparsity_and_only_feedback_revives(rule, tmp_path):
    often = {"refresh_steps": 1} if rule in RULES[:3] else {}
    network, variant, history = fitted(Pruning(rule=rule, sparsity=0.8, **often), tmp_path)

    assert sum(int((~mask).sum()) for mask in variant.masks.values()) == math.floor(0.8 * len(network.mask))
    assert not any(variant.network.get_parameter(name)[~mask].any() for name, mask in variant.masks.items())
    assert (sum(epoch["revived_pct"] for epoch in history) > 0) == (rule in ("feedback", "dpf"))
    assert (history[0]["pruned_pct"] > 0) == (rule in ("feedback", "incremental", "snip"))
    facts = variant.facts["pruning"]
    assert facts["pruned_of_all_pct"] < facts["pruned_of_prunable_pct"] == pytest.approx(80, abs=1e-3)
    assert (facts["unsettled_pct"][0] > 0, facts["unsettled_pct"][1]) == (rule != "snip", 0)
    assert variant.note == "saves size only"


def test_snip_keeps_the_weights_that_the_first_batch_is_sensitive_to(tmp_path):
    network, _, _ = fitted(Pruning(rule="snip", sparsity=0.5), tmp_path, epochs=1)

    trainer, start = support.trainer(tmp_path), MaskedNetwork(support.fresh().network)
    Passes(Objective(start, trainer.recipe), trainer.hardware)(*next(trainer.batches.epoch(0)))
    sensitivity = flattened([weight * weight.grad for weight in start.weights()]).abs()
    assert ((sensitivity > sensitivity.median()) == network.mask).float().mean() > 0.99


def test_one_shot_prunes_trained_weights_before_the_first_step_and_needs_no_training(tmp_path):
    source, method = Variant(support.fresh().network), Pruning(rule="one-shot", sparsity=0.5)

    untuned, variant, _ = fitted(method, tmp_path / "a", source, epochs=0)
    tuned, _, _ = fitted(method, tmp_path / "b", source)

    assert torch.equal(untuned.mask, tuned.mask)
    assert torch.equal(variant.network.conv1.weight, source.network.conv1.weight * variant.masks["conv1.weight"])
    assert variant.facts["pruning"]["pruned_of_prunable_pct"] == 50


def test_channels_that_were_chosen_at_once_are_not_chosen_again(tmp_path, monkeypatch):
    method = Pruning(rule="snip", granularity="channels", sparsity=0.3, channel_multiple=4)
    first, again = (method.build(support.fresh()) for _ in range(2))
    method.fit(first, support.trainer(tmp_path))
    monkeypatch.setattr(Passes, "__call__", lambda *_: pytest.fail("gradients were found again"))

    method.fit(again, support.trainer(tmp_path))

    assert support.same_state(first, again)
    assert not first.mask.all()


def test_two_of_four_holds_along_the_input_channels(tmp_path):
    _, variant, _ = fitted(Pruning(granularity="2:4"), tmp_path)

    assert "conv1.weight" not in variant.masks  # It has one input channel.
    assert len(variant.masks) == 14
    for name in variant.masks:
        fours = variant.network.get_parameter(name).unflatten(1, (-1, 4))
        assert (fours.count_nonzero(dim=2) == 2).all()


def test_masked_weights_are_zero_in_the_file_after_folding_and_quantization(tmp_path):
    _, variant, _ = fitted(Pruning(), tmp_path)
    model = Exporter(variant, support.FASHION, support.pixels(), {}).model(FileFormat())
    masks = {tuple(mask.flatten().tolist()) for mask in variant.masks.values()}

    for graph in (model.graph, int8.quantize(model, support.pixels().numpy(), "u8s8").graph):
        arrays = [onnx.numpy_helper.to_array(tensor).ravel() for tensor in graph.initializer]
        for mask in map(np.array, masks):
            assert any(array.any() and not array[~mask].any() for array in arrays if array.size == mask.size)


@pytest.mark.parametrize(
    "options",
    [
        {"refresh_steps": 3, "ramp_share": 0.4},
        {"rule": "incremental", "refresh_steps": 3},
        {"rule": "snip"},
        {"granularity": "channels", "refresh_steps": 3, "ramp_share": 0.5, "freeze_share": 0.6},
        {"granularity": "channels", "rule": "snip"},
        {"rule": "narrow"},
    ],
    ids=str,
)
def test_a_training_interrupted_in_every_epoch_equals_an_uninterrupted_one(options, tmp_path):
    def run(folder, stop=None):
        def interrupt(done, total):
            if done == stop:
                raise KeyboardInterrupt

        _, variant, history = fitted(Pruning(**options), tmp_path / folder, None, interrupt, epochs=3, max_images=32)
        return variant, [epoch | {"time_s": 0} for epoch in history]

    whole, whole_history = run("whole")
    for stop in (3, 5):
        with pytest.raises(KeyboardInterrupt):
            run("broken", stop)
    resumed, resumed_history = run("broken", stop=1)

    assert support.same_state(resumed.network, whole.network)
    assert (resumed.facts, resumed_history) == (whole.facts, whole_history)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sparsity": 90}, "share from 0 to below 1, such as 0.9, not 90"),
        ({"sparsity": 1.0}, "share from 0 to below 1"),
        ({"sparsity": -0.1}, "share from 0 to below 1"),
        ({"sparsity": math.nan}, "share from 0 to below 1"),
        ({"sparsity": 0.9999}, "would empty a layer: it leaves 18 weights for 560 filters. Choose one below 0.996"),
        ({"sparsity": 0.95, "granularity": "channels"}, "would empty a layer: with a channel_multiple of 16, at most"),
        ({"sparsity": 0.9, "granularity": "2:4"}, "2:4 removes half"),
        ({"granularity": "2:4", "soft_threshold": True}, "soft_threshold needs"),
        ({"rule": "snip", "ramp_share": 0.5}, "snip has no ramp_share"),
        ({"pruned_gradient": 2.0}, "pruned_gradient is a share from 0 to 1"),
        ({"refresh_steps": 0}, "must be 1 or more"),
        ({"channel_multiple": 0}, "must be 1 or more"),
    ],
    ids=str,
)
def test_impossible_options_are_refused_before_any_training(options, message):
    with pytest.raises(MethodError, match=message):
        Pruning(**options).build(support.fresh())
