"""Gates on channels and blocks, and their removal."""

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models import DenseNet

from effbench_methods.backbones import sized
from effbench_methods.backbones.examples import example_image
from effbench_methods.errors import MethodError
from effbench_methods.export import Exporter
from effbench_methods.interface import Variant
from effbench_methods.plain import FileFormat, Recipe
from effbench_methods.pruning import Pruning
from effbench_methods.pruning.allocation import Allocator, layer_macs
from effbench_methods.pruning.channel_training import ChannelPruning
from effbench_methods.pruning.compaction import with_projections
from effbench_methods.pruning.masks import prunable_weights
from effbench_methods.pruning.rules import Rule, Schedule
from effbench_methods.pruning.tracing import gated
from effbench_methods.training.loop import seeded
from tests.methods import support
from tests.methods.test_pruning import RULES, fitted


def plain_network(width=8):
    """A flatten leaves each channel 49 columns of the linear layer."""
    with seeded(0):
        stem = nn.Conv2d(1, width, 3, 4, padding=1), nn.BatchNorm2d(width), nn.ReLU()
        return sized(nn.Sequential(*stem, nn.Flatten(), nn.Linear(width * 49, 10)), support.FASHION)


class Joined(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = nn.Conv2d(1, 8, 3), nn.Conv2d(8, 8, 3), nn.Conv2d(16, 10, 3)

    def forward(self, x):
        x = self.second(self.first(x).relu())
        return self.third(torch.cat([x, -x], dim=1)).mean((2, 3))


class Counting(Joined):
    """The dependency graph takes the mean over the channels for an operator on each."""

    def forward(self, x):
        x = self.second(self.first(x).relu())
        x = x - x.mean(1, keepdim=True)
        return self.third(torch.cat([x, -x], dim=1)).mean((2, 3))


def dense_network():
    return sized(DenseNet(8, (2, 2), 8, num_classes=10), support.CIFAR)


def macs(network):
    return sum(layer_macs(network, example_image(network)).values())


def allocator_of(network, multiple):
    return Allocator(
        network.groups, network.blocks, layer_macs(network.backbone, example_image(network.backbone)), multiple
    )


OWN = {"plain": plain_network, "joined": Joined, "counting": Counting, "densenet": dense_network}
NAMED = ["small-resnet", "resnet20", "wrn-16-2", "vgg16", "mobilenet-v2", "small-vit", "test_efficientnet"]


@pytest.mark.parametrize("name", [*NAMED, *OWN])
def test_the_compact_network_computes_what_the_gated_one_does(name):
    backbone = OWN.get(name, lambda: support.fresh(name).network)()
    network, images = gated(support.scramble_norms(backbone)).eval(), example_image(backbone)
    allocator, rng = allocator_of(network, 1), np.random.default_rng(0)
    whole, plan = network(images), network.plan
    plan.widths[:] = [rng.integers(g.width // 4 + 1, g.width) for g in network.groups]
    plan.present[::2] = False

    network.follow(plan, torch.from_numpy(rng.random(len(network.mask))))

    compact = network.compact()
    torch.testing.assert_close(compact(images), network(images), rtol=0, atol=1e-5)
    assert not torch.allclose(compact(images), whole, atol=1e-3)
    assert macs(compact) / macs(network.backbone) == pytest.approx(allocator.cost(plan))


def test_channels_are_coupled_across_additions_and_depthwise_convolutions():
    resnet, mobile = (gated(support.fresh(name).network) for name in ("small-resnet", "mobilenet-v2"))

    stream = next(group for group in resnet.groups if "layer2.0.conv2" in group.writers)
    assert set(stream.writers) == {"layer2.0.conv2", "layer2.0.shortcut.0", "layer2.1.conv2"}
    assert set(stream.readers) == {"layer2.1.conv1", "layer3.0.conv1", "layer3.0.shortcut.0"}
    assert [block.name for block in resnet.blocks] == ["layer1.0", "layer1.1", "layer2.1", "layer3.1"]
    hidden = next(group for group in mobile.groups if "features.2.conv.0.0" in group.writers)
    assert ([*hidden.writers][1:], [*hidden.readers]) == (["features.2.conv.1.0"], ["features.2.conv.2"])
    assert [[*group.writers] for group in gated(Joined()).groups] == [["first"], ["second"]]


def test_concatenations_excitations_and_the_mlps_of_transformers_can_lose_channels():
    dense, excited, vit = map(
        gated, (dense_network(), *(support.fresh(name).network for name in ("test_efficientnet", "small-vit")))
    )

    grown = next(group for group in dense.groups if "features.denseblock1.denselayer1.conv2" in group.writers)
    assert grown.readers["features.transition1.conv"].tolist() == [-1] * 8 + [*range(8)] + [-1] * 8
    hidden = next(group for group in excited.groups if "blocks.3.0.conv_dw" in group.writers)
    assert {*hidden.writers} == {f"blocks.3.0.{name}" for name in ("conv_pw", "conv_dw", "se.conv_expand")}
    assert [[*group.writers] for group in vit.groups] == [[f"blocks.{n}.mlp.fc1"] for n in range(4)]
    assert [block.ends for block in vit.blocks] == [(f"blocks.{n}.attn.proj", f"blocks.{n}.mlp.fc2") for n in range(4)]


def test_channels_whose_removal_would_change_the_others_are_kept():
    assert [[*group.writers] for group in gated(Counting()).groups] == [["first"]]


def test_a_transformer_is_pruned_within_its_budget(tmp_path):
    source = support.fresh("small-vit")

    _, variant, _ = fitted(Pruning(granularity="channels", sparsity=0.3), tmp_path, source, adam_rate=1e-3)

    assert 0.6 < macs(variant.network) / macs(source.network) <= 0.7


def test_a_network_with_no_channels_to_lose_is_refused():
    normed = nn.Sequential(nn.Conv2d(1, 32, 32), nn.GroupNorm(2, 32), nn.Flatten(), nn.Linear(32, 10))

    with pytest.raises(MethodError, match="None of its layers can lose channels"):
        Pruning(granularity="channels").build(Variant(normed))


def test_a_block_whose_relu_would_change_its_input_is_not_removable():
    blocks = support.fresh().network.layer1

    assert [block.name for block in gated(nn.Sequential(nn.Conv2d(1, 16, 3), *blocks)).blocks] == ["2"]


def test_a_network_that_cannot_be_traced_is_refused():
    class Branching(Joined):
        def forward(self, x):
            return super().forward(x if x.sum() > 0 else -x)

    with pytest.raises(MethodError, match="cannot be traced"):
        Pruning(granularity="channels").build(Variant(Branching()))


def test_projections_stand_in_exactly_for_padded_shortcuts():
    network = support.scramble_norms(support.fresh("resnet20").network).eval()

    torch.testing.assert_close(with_projections(network)(support.pixels()), network(support.pixels()))


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
def test_a_closed_channel_gets_its_share_of_the_gradient_that_it_would_get_open(share):
    def filter_gradients(closed):
        network = gated(plain_network(), share)
        network.parts(network.mask)[0][0][:closed] = False
        network(support.pixels()).sum().backward()  # Linear in the channels, so closing one changes no other.
        return network.backbone[0].weight.grad

    opened, shut = filter_gradients(0), filter_gradients(3)

    torch.testing.assert_close(shut[:3], share * opened[:3])
    torch.testing.assert_close(shut[3:], opened[3:])


@pytest.mark.parametrize("regrows", [True, False])
def test_a_closed_channel_that_the_loss_needs_returns_only_with_feedback(regrows):
    network = gated(plain_network(), pruned_gradient=0.5)
    channels = network.parts(network.mask)[0][0]
    channels[4:] = False
    with torch.no_grad():
        network.backbone[4].weight[:, -49:] += 1
    schedule = Schedule(Rule(regrows=regrows), 0.5, epochs=1, epoch_steps=1)
    objective = ChannelPruning(network, Recipe(epochs=1), schedule, allocator_of(network, 4), remove_blocks=True)

    network(support.pixels()).sum().backward()
    objective.observe()
    objective.refresh(0.5)

    assert (channels.sum(), channels[7]) == (4, regrows)


def test_the_budget_is_taken_from_what_scores_least():
    network = gated(support.fresh().network)
    allocator, groups = allocator_of(network, 16), network.groups
    channels = [np.full(group.width, 1e-6 if "layer3.0.conv1" in group.writers else 1.0) for group in groups]
    branches = np.array([1e3, 0, 1e3, 1e3])

    plan = allocator.greedy(allocator.whole(), 0.8, channels, branches)
    unbroken = allocator.greedy(allocator.whole(), 0.8, channels, None)

    narrowed = {min(g.writers): width for g, width in zip(groups, plan.widths, strict=True) if width < g.width}
    assert (narrowed, plan.present.tolist()) == ({"layer3.0.conv1": 48}, [True, False, True, True])
    assert unbroken.present.all()
    assert allocator.cost(unbroken) <= 0.8


def test_a_stage_whose_blocks_score_a_little_less_is_not_emptied():
    network = gated(support.fresh("resnet56").network)
    allocator, stages = allocator_of(network, 16), np.array([block.name.split(".")[0] for block in network.blocks])
    channels = [np.full(group.width, 1e3) for group in network.groups]

    plan = allocator.greedy(allocator.whole(), 0.5, channels, np.where(stages == "layer2", 0.9, 1.0))

    assert [plan.present[stages == stage].sum() for stage in ("layer1", "layer2", "layer3")] == [4, 3, 4]


@pytest.mark.parametrize(("multiple", "width"), [(1, 45), (8, 48), (16, 48)])
def test_kept_channels_are_rounded_to_the_multiple(multiple, width):
    allocator = allocator_of(gated(plain_network(64)), multiple)

    assert allocator.uniform(width / 64 if multiple > 1 else 45.4 / 64).widths[0] == width
    assert allocator.greedy(allocator.whole(), 49 / 64, [np.ones(64)], None).widths[0] == 49 - 49 % multiple


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_ships_a_plain_network_within_its_budget(rule, tmp_path):
    network, variant, history = fitted(Pruning(rule=rule, granularity="channels", channel_multiple=8), tmp_path)

    assert 0.25 < macs(variant.network) / macs(support.fresh().network) <= 0.5
    assert all(layer.out_channels % 8 == 0 for layer in variant.network.modules() if isinstance(layer, nn.Conv2d))
    assert len(history) == 2
    assert "pruning_error" not in history[1]  # By then the network is compact.
    assert not torch.equal(variant.network.linear.bias, network.backbone.linear.bias)
    assert not variant.masks


def test_the_file_holds_no_trace_of_the_gates(tmp_path):
    _, variant, _ = fitted(Pruning(granularity="channels"), tmp_path, support.fresh("resnet20"), epochs=1)

    graph = Exporter(variant, support.FASHION, support.pixels(), {}).model(FileFormat()).graph

    operators = {node.op_type for node in graph.node}
    assert operators == {"Sub", "Div", "Conv", "Relu", "Add", "GlobalAveragePool", "Flatten", "Gemm"}


def test_the_narrow_rival_has_as_many_weights_as_a_sparse_network_keeps(tmp_path):
    def weights(network):
        return sum(weight.numel() for weight in prunable_weights(network).values())

    _, variant, _ = fitted(Pruning(rule="narrow", sparsity=0.9), tmp_path, epochs=1)

    assert 0.09 < weights(variant.network) / weights(support.fresh().network) <= 0.1
    assert all(weight.all() for weight in prunable_weights(variant.network).values())
