from copy import deepcopy
from itertools import product

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from effbench import graph
from effbench_methods.adaptive_depth import AdaptiveDepth
from effbench_methods.adaptive_depth.distillation import SelfDistillation, divergence, logit_divergence
from effbench_methods.adaptive_depth.network import AdaptiveNetwork
from effbench_methods.dense import Dense
from effbench_methods.errors import MethodError
from effbench_methods.export import Exporter
from effbench_methods.interface import Variant
from effbench_methods.plain import FileFormat, Recipe
from effbench_methods.training.loop import seeded
from tests.methods import support

VARIANTS = ["".join(letters) for letters in product("FT", repeat=3)]
LABELS = torch.arange(16) % 10


@pytest.fixture
def network():
    return support.scramble_norms(AdaptiveNetwork(support.fresh("resnet20").network)).eval()


def outputs(network):
    with torch.no_grad():
        return {skips: network(support.pixels(2), skips) for skips in VARIANTS}


def terms(network, labels=LABELS, feature_stages=()):
    objective = SelfDistillation(network, Recipe(epochs=1), 0.5, 1.0, feature_stages)
    return objective.losses(support.pixels(), labels)


def doubled_norms(network):
    return {name: switch for name, switch in network.switches.items() if isinstance(switch.full, nn.BatchNorm2d)}


def with_gradient(network):
    return {name for name, parameter in network.named_parameters() if parameter.grad is not None}


def exported(network, skips):
    return Exporter(Variant(network.extract(skips)), support.FASHION, support.pixels(), {}).model(FileFormat())


@pytest.mark.parametrize(
    ("model", "mandatory", "skippable"), [("small-resnet", 1, 1), ("resnet20", 2, 1), ("resnet56", 5, 4)]
)
def test_the_first_half_of_a_stage_is_mandatory_rounded_up(model, mandatory, skippable):
    network = AdaptiveNetwork(support.fresh(model).network)
    assert network.skippable == [[f"layer{stage}.{mandatory + n}" for n in range(skippable)] for stage in (1, 2, 3)]


def test_only_the_main_branches_of_mandatory_blocks_have_doubled_norms():
    network = AdaptiveNetwork(support.fresh().network)
    assert doubled_norms(network).keys() == {f"layer{stage}.0.bn{norm}" for stage in (1, 2, 3) for norm in (1, 2)}


def test_converting_trained_weights_keeps_their_outputs_and_copies_each_norm():
    plain = support.scramble_norms(support.fresh("resnet20").network).eval()
    network = AdaptiveNetwork(plain).eval()

    assert torch.equal(network(support.pixels(), "FFF"), plain(support.pixels()))
    assert all(support.same_state(m.full, m.skipping) for m in doubled_norms(network).values())


@pytest.mark.parametrize("stage", range(3))
@pytest.mark.parametrize(("part", "reached_by"), [("2.full.bn2", "F"), ("0.bn1.skipping", "T")])
def test_a_change_reaches_exactly_the_variants_that_run_that_part(network, stage, part, reached_by):
    before = outputs(network)
    with torch.no_grad():
        network.backbone.get_submodule(f"layer{stage + 1}.{part}").bias += 1

    changed = {skips for skips, logits in outputs(network).items() if not torch.equal(logits, before[skips])}

    assert changed == {skips for skips in VARIANTS if skips[stage] == reached_by}


def test_each_term_trains_only_its_own_norms_and_distillation_leaves_skippable_blocks(network):
    everything = {name for name, _ in network.named_parameters()}
    losses = terms(network.train())
    next(losses).backward()
    assert everything - with_gradient(network) == {name for name in everything if ".skipping." in name}

    network.zero_grad()
    next(losses).backward()
    assert everything - with_gradient(network) == {n for n in everything if ".full." in n}


def test_the_base_net_never_sees_a_label(network):
    first, second = list(terms(network)), list(terms(network, LABELS.flip(0)))
    assert first[0] != second[0]
    assert first[1] == second[1]


def test_two_backward_passes_give_the_gradient_of_the_sum(network):
    twin = deepcopy(network).train()
    for loss in terms(network.train(), feature_stages=(2,)):
        loss.backward()
    sum(terms(twin, feature_stages=(2,))).backward()

    for ours, theirs in zip(network.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)


def test_after_one_step_doubled_norms_have_seen_one_batch_and_shared_ones_two(tmp_path):
    method = AdaptiveDepth()
    network = method.build(support.fresh())
    method.fit(network, support.trainer(tmp_path, max_images=16))

    for name, norm in network.named_modules():
        if isinstance(norm, nn.BatchNorm2d):
            assert norm.num_batches_tracked == (2 if name == "backbone.bn1" or "shortcut" in name else 1), name


@pytest.mark.parametrize("images", [1, 16])
def test_a_feature_term_is_the_divergence_of_a_stages_pooled_outputs(network, images):
    pixels, pooled = support.pixels(images), []
    hook = network.backbone.layer2.register_forward_hook(lambda _, __, out: pooled.append(out.mean((2, 3))))
    network(pixels, "FFF"), network(pixels, "TTT")
    hook.remove()

    plain, featured = (
        list(SelfDistillation(network, Recipe(epochs=1), 0.5, 1.0, stages).losses(pixels, LABELS[:images]))[1]
        for stages in ((), (2,))
    )

    torch.testing.assert_close(featured - plain, 0.5 * divergence(*pooled, 1.0))


@given(seed=st.integers(0, 10_000), classes=st.integers(2, 500), temperature=st.floats(0.5, 4))
def test_the_divergence_is_kl_from_teacher_to_student_averaged_over_images(seed, classes, temperature):
    with seeded(seed):
        teacher, student = torch.randn(2, 4, classes)
    p, q = (torch.softmax(logits / temperature, dim=1) for logits in (teacher, student))

    loss = logit_divergence(teacher, student, temperature)

    assert loss >= 0
    assert loss.item() == pytest.approx(temperature**2 * (p * (p / q).log()).sum().item() / 4, abs=1e-4)
    assert logit_divergence(teacher, teacher + 3, temperature).item() == pytest.approx(0, abs=1e-4)


def test_classes_outside_the_teachers_top_500_are_ignored():
    teacher = torch.arange(600.0).unsqueeze(0) / 100
    student = teacher.clone()
    student[0, :100] += 5
    assert logit_divergence(teacher, student, 1.0) == 0
    assert divergence(teacher, student, 1.0) > 0.1


@pytest.mark.parametrize("skips", VARIANTS)
def test_an_extracted_network_matches_the_flagged_one(network, skips):
    torch.testing.assert_close(network.extract(skips)(support.pixels(2)), outputs(network)[skips], rtol=0, atol=1e-5)


def test_a_graph_holds_nothing_of_a_skipped_block_and_saves_exactly_its_macs(network):
    block_macs = 2 * 16 * 16 * 9 * 28 * 28  # Each stage halves the side and doubles the width.
    block_params = [2 * (width * width * 9 + width) for width in (16, 32, 64)]
    whole = graph.census(exported(network, "FFF"), (1, 1, 28, 28))
    for skips in VARIANTS:
        model = exported(network, skips)
        census = graph.census(model, (1, 1, 28, 28))
        operators = [node.op_type for node in model.graph.node]

        assert census.macs == whole.macs - skips.count("T") * block_macs
        assert census.params == whole.params - sum(n for n, s in zip(block_params, skips, strict=True) if s == "T")
        assert operators.count("Conv") == 19 - 2 * skips.count("T")
        assert not {"If", "BatchNormalization"} & set(operators)
        assert {t.name for t in model.graph.initializer} <= {name for node in model.graph.node for name in node.input}
        onnx.checker.check_model(model, full_check=True)


def test_each_variant_gets_statistics_of_its_own_whatever_was_extracted_before(network, tmp_path):
    trainer = support.trainer(tmp_path)
    alone = AdaptiveDepth().extract(deepcopy(network), "TFT", trainer).network
    AdaptiveDepth().extract(network, "FFF", trainer)
    variant = AdaptiveDepth().extract(network, "TFT", trainer).network

    assert support.same_state(variant, alone)
    inputs = torch.cat([variant.conv1(batch) for batch in trainer.batches.as_trained(64)])
    torch.testing.assert_close(variant.bn1.running_mean, inputs.mean((0, 2, 3)))
    published = AdaptiveDepth(reestimate_norms=False).extract(network, "TFT", trainer).network
    assert support.same_state(published, network.extract("TFT"))


@pytest.mark.parametrize("skips", ["", "TF", "TFTF", "tft", "True"])
def test_flags_must_be_explicit_and_complete(network, skips):
    with pytest.raises(MethodError, match="3 letters"):
        network(support.pixels(1), skips)


def test_statistics_are_estimated_afresh_after_more_training(network, tmp_path):
    method, trainer = AdaptiveDepth(), support.trainer(tmp_path, max_images=16)
    before = method.extract(network, "TFT", trainer).network
    assert support.same_state(method.extract(network, "TFT", trainer).network, before)

    method.fit(network, trainer)

    assert not torch.equal(method.extract(network, "TFT", trainer).network.bn1.running_var, before.bn1.running_var)


def test_networks_trained_separately_end_as_each_would_alone(tmp_path):
    method, source = AdaptiveDepth(training="separate"), support.fresh()
    networks, trainer = method.build(source), support.trainer(tmp_path, max_images=32)
    method.fit(networks, trainer)
    alone, own = AdaptiveNetwork(source.network).extract("TTF"), support.trainer(tmp_path / "alone", max_images=32)
    Dense().fit(alone, own)

    assert method.choices(networks) == ["TFF", "TTF", "TTT"]
    ours, theirs = method.extract(networks, "TTF", trainer), Dense().extract(alone, "", own)
    torch.testing.assert_close(ours.network.state_dict(), theirs.network.state_dict(), rtol=1e-3, atol=1e-4)
    assert ours.facts == {"adaptive_depth": {"kind": "separate", "skips": "TTF"}}


def test_dropping_blocks_changes_no_weight_and_needs_a_trained_network(tmp_path):
    method, trainer = AdaptiveDepth(training="none", reestimate_norms=False), support.trainer(tmp_path)
    plain = support.scramble_norms(support.fresh().network)
    network = method.build(Variant(plain))
    method.fit(network, trainer)

    variant = method.extract(network, "TFF", trainer)

    plain.layer1[1] = nn.Identity()
    assert support.same_state(variant.network, plain)
    assert variant.facts["adaptive_depth"]["kind"] == "dropped"
    with pytest.raises(MethodError, match="needs a trained network"):
        method.build(support.fresh())


def test_a_blocks_residual_is_its_change_as_a_share_of_its_input(tmp_path):
    plain, trainer = support.scramble_norms(support.fresh().network).eval(), support.trainer(tmp_path)
    for values in (plain.layer2[1].bn2.weight, plain.layer2[1].bn2.bias):
        nn.init.zeros_(values)
    method = AdaptiveDepth(training="none", reestimate_norms=False)

    rows = method.extract(method.build(Variant(plain)), "TTT", trainer).facts["adaptive_depth"]["residuals"]

    source = plain.bn1(plain.conv1(torch.cat(list(trainer.batches.sample(64))))).relu()
    expected = ((plain.layer1[0](source) - source).flatten(1).norm(dim=1) / source.flatten(1).norm(dim=1)).mean()
    blocks = [(row["stage"], row["block"], row["skippable"]) for row in rows]
    assert blocks == [(1, 1, False), (1, 2, True), (2, 2, True), (3, 2, True)]
    assert (rows[0]["size"], rows[2]["size"]) == (pytest.approx(expected.item(), rel=1e-4), 0)


def test_listed_variants_are_checked_before_training_and_are_the_only_ones_made(network, tmp_path):
    method = AdaptiveDepth(variants=("TTT", "FTF"))
    assert method.choices(network) == ["TTT", "FTF"]
    assert method.switchable(network, support.trainer(tmp_path)) is None
    with pytest.raises(MethodError, match="3 letters"):
        AdaptiveDepth(variants=("TTTT",)).build(support.fresh())


@pytest.mark.parametrize("model", ["resnet20", "small-vit"])
def test_one_file_with_shared_weights_computes_every_variant(model, tmp_path):
    method, trainer = AdaptiveDepth(), support.trainer(tmp_path, max_images=16)
    network = support.scramble_norms(method.build(support.fresh(model)))
    switchable = method.switchable(network, trainer)

    content = Exporter(Variant(switchable), support.FASHION, support.pixels(), {}).switchable_file(len(network.stages))

    session = support.session(content)
    for skips in method.choices(network):
        feeds = {"image": support.pixels(3).numpy(), "skip": np.array([letter == "T" for letter in skips])}
        expected = method.extract(network, skips, trainer).network((support.pixels(3) - 0.29) / 0.35)
        torch.testing.assert_close(torch.from_numpy(session.run(None, feeds)[0]), expected, rtol=1e-4, atol=1e-5)
    file, whole = onnx.load_from_string(content), exported(network, "F" * len(network.stages))
    onnx.checker.check_model(file, full_check=True)
    assert len(content) < 1.1 * whole.ByteSize()
    file.graph.initializer.append(onnx.numpy_helper.from_array(feeds["skip"], "skip"))
    assert graph.census(file, (1, 1, 28, 28)).macs is None  # And not those of the part outside the branches.
    # What runs whatever the flags is the base-net and no more.
    always, base = ([n.op_type for n in m.graph.node] for m in (file, exported(network, "T" * len(network.stages))))
    assert [always.count(op) for op in ("If", "Conv", "MatMul")] == [len(skips), *map(base.count, ("Conv", "MatMul"))]
