import re
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from effbench_methods.errors import MethodError
from effbench_methods.interface import Variant
from effbench_methods.once_for_all import OnceForAll, costs, schedules, spaces
from effbench_methods.once_for_all.accuracy import encode
from effbench_methods.once_for_all.blocks import div8
from effbench_methods.once_for_all.names import SPACES
from effbench_methods.once_for_all.options import Search
from effbench_methods.once_for_all.schedules import PHASES, Phase
from effbench_methods.once_for_all.scoring import Calibrator, Scorer
from effbench_methods.once_for_all.sorting import sort_channels
from effbench_methods.once_for_all.space import Images
from effbench_methods.once_for_all.supernet import Supernet
from effbench_methods.training.convolutions import Detours
from effbench_methods.training.loop import seeded
from tests.methods import support


def count_params(network):
    return sum(parameter.numel() for parameter in network.parameters())


def unalike(name, classes=10):
    """With norms and kernel matrices that differ, so that a wrong slice shows."""
    with seeded(0), torch.no_grad():
        supernet = support.scramble_norms(Supernet(name, 1, classes))
        for key, values in supernet.named_parameters():
            if key.endswith("_matrix"):
                values.add_(0.2 * torch.randn_like(values))
            elif values.ndim == 4:
                values.mul_(2)  # Or the image would hardly reach the logits.
    return supernet.eval().requires_grad_(False)


def drawn(space, seed):
    return space.sample(np.random.default_rng(seed), 1)[0]


def lowest(phase, space):
    return Phase(phase, 1, 1, 1).lowest(space)


@pytest.mark.parametrize(
    ("name", "params", "macs_224", "macs_160"),
    [
        ("mobilenetv3-w1.0", [7_678_880, 7_664_760, 3_410_792], [566_170_656, 121_278_672], [291_318_048, 63_240_528]),
        (
            "mobilenetv3-w1.2",
            [10_715_752, 10_701_632, 4_602_456],
            [843_101_040, 193_078_200],
            [433_563_888, 100_320_888],
        ),
    ],
)
def test_parameters_and_macs_are_the_published_ones(name, params, macs_224, macs_160):
    space = spaces.space(name)
    ends = np.array([space.genes_of("largest"), space.genes_of("smallest")])
    with torch.device("meta"):
        supernet = Supernet(name, 3, 1000)

    assert [count_params(network) for network in (supernet, *map(supernet.subnet, ends))] == params
    assert costs.params(space)(ends).tolist() == params[1:]
    assert params[0] - params[1] == 20 * 706
    for index, macs in ((4, macs_224), (0, macs_160)):
        ends[:, 0] = index
        assert costs.macs(space)(ends).tolist() == macs
    assert space.architectures == 7371**5


@pytest.mark.parametrize(
    ("name", "params"), [("small", 83_059), ("proxyless-w1.3", 7_956_882), ("resnet50", 48_105_992)]
)
def test_the_other_spaces_have_their_full_size(name, params):
    with torch.device("meta"):
        assert count_params(Supernet(name, 3, 10 if name == "small" else 1000)) == params


@settings(max_examples=25)
@given(st.sampled_from(SPACES), st.integers(0, 10**6))
def test_blocks_that_are_left_out_affect_no_name_cost_or_encoding(name, seed):
    space = spaces.space(name)
    genes = drawn(space, seed)
    pair = np.array([genes, np.where(space.active(genes), genes, space.largest)])

    assert np.array_equal(space.genes_of(space.name_of(pair[1])), genes)
    assert space.keys(pair[0]) == space.keys(pair[1])
    assert np.array_equal(*encode(space, pair))
    by_key = {entry.key: entry.block.macs(entry.size) for entry in space.catalogue}
    assert costs.macs(space)(pair).tolist() == [sum(by_key[key] for key in space.keys(genes))] * 2
    if name.startswith("mobilenet"):
        assert encode(space, pair)[0].sum() == 2 * sum(space.arch(genes)["d"]) + 1


@pytest.mark.parametrize("name", ["small", "mobilenetv3-w1.0", "resnet50"])
def test_a_subnet_computes_what_the_supernet_does_and_sorting_changes_no_trained_one(name, monkeypatch):
    if name == "resnet50":  # At a quarter of its width. No other test asks for this space with three classes.
        monkeypatch.setattr(spaces, "div8", lambda channels: div8(channels / 4))
    supernet, images = unalike(name, classes=3), support.pixels(2)
    space = supernet.space()
    genes, second = drawn(space, 1), lowest("width-1", space)
    expected = [supernet(images), supernet.run(images, second), supernet.run(images, genes)]
    subnet = supernet.subnet(genes)

    torch.testing.assert_close(subnet(images), expected[2])
    assert count_params(subnet) == costs.params(space)(genes[None])
    torch.testing.assert_close(torch.fx.symbolic_trace(subnet)(images), expected[2])

    sort_channels(supernet, second)
    torch.testing.assert_close(supernet(images), expected[0], rtol=1e-4, atol=1e-5 * expected[0].abs().max())
    torch.testing.assert_close(
        supernet.run(images, second), expected[1], rtol=1e-4, atol=1e-5 * expected[1].abs().max()
    )
    assert not torch.allclose(supernet.run(images, genes), expected[2])


def test_sorting_puts_the_channels_that_are_read_most_first():
    supernet = unalike("small")
    sort_channels(supernet, supernet.space().largest)
    importance = supernet.blocks_4.point_linear.conv.weight.abs().sum((0, 2, 3))
    assert (importance.diff() <= 0).all()


def test_a_small_kernel_is_the_transformed_centre_of_the_next_larger():
    with seeded(0):
        supernet = Supernet("mobilenetv3-w1.0", 1, 2).requires_grad_(False)
    full, smallest = supernet.blocks_1.depth_conv.conv, supernet.space().genes_of("smallest")
    assert torch.equal(supernet.subnet(smallest).blocks_1.depth_conv.conv.weight, full.weight[:48, :, 2:5, 2:5])

    to_five, to_three = (full.get_parameter(name).normal_() for name in ("7to5_matrix", "5to3_matrix"))
    five = (to_five @ full.weight[7, 0, 1:6, 1:6].flatten()).view(5, 5)
    three = supernet.subnet(smallest).blocks_1.depth_conv.conv.weight[7, 0]
    torch.testing.assert_close(three.flatten(), to_three @ five[1:4, 1:4].flatten())


def test_blocks_that_are_left_out_get_no_gradient():
    supernet = Supernet("small", 1, 10).train()
    supernet.run(support.pixels(4), supernet.space().genes_of("smallest")).sum().backward()
    assert all(parameter.grad is None for parameter in supernet.blocks_1.parameters())
    assert supernet.blocks_0.depth_conv.conv.get_parameter("5to3_matrix").grad.any()


def test_a_subnets_statistics_are_its_own_whatever_was_scored_before(tmp_path):
    method, supernet, trainer = OnceForAll(), unalike("small"), support.trainer(tmp_path)
    before, space = deepcopy(supernet), supernet.space()
    a, b = space.genes_of("largest"), space.genes_of("smallest")
    calibrator = Calibrator(supernet, trainer, 2048)
    scorer = Scorer(calibrator, *(part[:200] for part in support.fashion("test")))

    scorer.top1_pct(a)
    after_a, top1_pct = calibrator.subnet(b), scorer.top1_pct(b)
    alone = method.extract(deepcopy(before), "smallest", trainer)

    assert support.same_state(after_a, alone.network)
    assert support.same_state(supernet, before)
    uncalibrated = supernet.subnet(b)
    assert all(map(torch.equal, after_a.parameters(), uncalibrated.parameters()))
    assert not torch.equal(after_a.first_conv.bn.running_mean, uncalibrated.first_conv.bn.running_mean)
    assert alone.resolution == (20, 20)
    pixels = functional.interpolate(support.pixels(200), 20, mode="bilinear", antialias=True)
    classes = alone.network((pixels - 0.29) / 0.35).argmax(1).numpy()
    assert top1_pct == pytest.approx(100 * np.mean(classes == support.fashion("test")[1][:200]), abs=1.6)


def test_each_phase_opens_the_papers_choices():
    space = spaces.space("mobilenetv3-w1.2")
    archs = [space.arch(lowest(phase, space)) for phase in PHASES]
    assert [(a["ks"][0], a["d"][0], a["e"][0]) for a in archs] == [
        *[(7, 4, 6), (3, 4, 6), (3, 3, 6)],
        *[(3, 2, 6), (3, 2, 4), (3, 2, 3)],
    ]


@pytest.mark.parametrize("schedule", ["shrinking", "sandwich", "random"])
def test_every_schedule_trains_as_many_subnets_and_counts_its_steps_once(schedule, tmp_path, monkeypatch):
    runs, steps, run = [], [], Supernet.run
    monkeypatch.setattr(Supernet, "run", lambda self, x, genes: runs.append(genes) or run(self, x, genes))
    trainer = replace(
        support.trainer(tmp_path, epochs=3, max_images=8, batch_size=8), on_step=lambda *s: steps.append(s)
    )
    method = OnceForAll(schedule=schedule, epoch_shares=(1, 0.3, 0.3, 0.3, 0.3, 0.3))
    supernet = method.build(Variant(support.fresh().network))

    method.fit(supernet, trainer)

    assert len(runs) == 12
    assert steps == [(done, len(steps)) for done in range(1, len(trainer.history) + 1)]
    if schedule == "sandwich":
        assert np.array_equal(runs[:2], [supernet.space().largest, supernet.space().genes_of("smallest")])


@pytest.mark.parametrize(("share", "by_reference", "by_first_phase"), [(0.5, 6, 0), (0, 0, 5)])
def test_a_step_has_one_teacher(tmp_path, monkeypatch, share, by_reference, by_first_phase):
    calls, forward, reference = [], Supernet.forward, support.fresh().network
    reference.register_forward_pre_hook(lambda *_: calls.append("reference"))
    monkeypatch.setattr(Supernet, "forward", lambda self, x: calls.append("first phase") or forward(self, x))
    method, trainer = OnceForAll(), support.trainer(tmp_path, max_images=16, teacher_share=share)

    method.fit(method.build(support.fresh()), replace(trainer, teacher=reference))

    assert (calls.count("reference"), calls.count("first phase")) == (by_reference, by_first_phase)


def test_a_trained_supernet_is_neither_sorted_nor_shrunk_again(tmp_path, monkeypatch):
    monkeypatch.setattr(schedules, "sort_channels", None)
    method, trainer = OnceForAll(), support.trainer(tmp_path, max_images=16)
    method.fit(method.build(Variant(unalike("small").requires_grad_())), trainer)
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.width-2.pt"]


def official_name(key, old):
    """A key as the official supernet classes have it."""
    key = re.sub(r"^blocks_(\d+)\.", r"blocks.\1.mobile_inverted_conv." if old else r"blocks.\1.conv.", key)
    if re.match(r"blocks\.[1-9]", key):
        key = key.replace(".conv.weight", ".conv.conv.weight").replace(".bn.", ".bn.bn.").replace(".se.", ".se.fc.")
    return key


@pytest.mark.parametrize("old", [False, True])
def test_official_key_names_are_understood(old):
    with torch.device("meta"):
        state = Supernet("mobilenetv3-w1.2", 3, 1000).state_dict()
    official = {official_name(key, old): values for key, values in state.items()}
    if not old:
        assert official.keys() >= {
            *("first_conv.bn.weight", "blocks.0.conv.depth_conv.conv.weight", "classifier.linear.bias"),
            *("blocks.5.conv.inverted_bottleneck.conv.conv.weight", "blocks.5.conv.depth_conv.conv.7to5_matrix"),
            *("blocks.20.conv.point_linear.bn.bn.running_var", "blocks.5.conv.depth_conv.se.fc.reduce.bias"),
        }
    assert list(Supernet.own_names(official)) == list(Supernet.own_names(state)) == list(state)


def test_resolutions_follow_the_images_and_keep_their_proportions():
    assert spaces.space("small", Images(3, 32, 32, 10)).resolutions == (24, 28, 32)
    assert spaces.space("small", Images(3, 32, 64, 10)).size(0) == (24, 48)
    assert spaces.space("resnet50", Images(3, 4, 4, 2)).resolutions == (4,)


@pytest.mark.parametrize("name", ["r24-d111-k333-e22", "r25-d111-k333-e222", "r24-d111-k337-e222", "../tiny", ""])
def test_a_wrong_subnet_is_refused_before_the_training(name, tmp_path):
    method = OnceForAll(search=Search(subnets=(name,)))
    with pytest.raises(MethodError, match=r"no subnet of small.*r20-d111-k333-e222"):
        method.fit(method.build(support.fresh()), support.trainer(tmp_path))
    assert not list(tmp_path.iterdir())


@settings(max_examples=25)
@given(st.sampled_from([3, 5, 7]), st.sampled_from([1, 2]), st.integers(1, 9), st.integers(1, 9))
def test_the_quicker_depthwise_gradients_equal_the_ordinary_ones(kernel, stride, height, width):
    with seeded(0):
        layer = torch.nn.Conv2d(4, 4, kernel, stride, kernel // 2, groups=4, bias=False)
        x = torch.randn(3, 4, height, width).contiguous(memory_format=torch.channels_last).requires_grad_()
    with Detours():
        quick = layer(x)
    assert ("Depthwise" in quick.grad_fn.name()) == ((kernel, stride) != (3, 1))
    ours, theirs = (torch.autograd.grad(y.sin().sum(), (x, layer.weight)) for y in (quick, layer(x)))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
