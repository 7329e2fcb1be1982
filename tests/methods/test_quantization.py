from copy import deepcopy
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from effbench import graph
from effbench_methods.dense import Dense
from effbench_methods.errors import MethodError
from effbench_methods.export import Exporter
from effbench_methods.interface import Variant
from effbench_methods.plain import FileFormat
from effbench_methods.quantization import Quantization, priors
from effbench_methods.quantization.activations import ActivationQuantizer
from effbench_methods.quantization.layers import FrozenLayer, QuantizedLayer
from effbench_methods.quantization.synthesis import Synthesis, hard_sample_loss
from effbench_methods.quantization.tuning import Tuning, attention
from effbench_methods.training.batches import NoImages
from effbench_methods.training.loop import seeded
from tests.methods import support
from tests.methods.support import session

RECIPES = ["tuned", "published"]
SMALL = {"image_count": 8, "synthesis_steps": 3, "updates_per_epoch": 2}


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    trainer = support.trainer(
        tmp_path_factory.mktemp("teacher"), max_images=1536, batch_size=32, peak_rate=0.1, epochs=2
    )
    network = support.fresh().network
    Dense().fit(network, trainer)
    variant = Dense().extract(network, "", trainer)
    with torch.no_grad():
        variant.network.layer1[0].bn1.weight[:2] *= torch.tensor([-1.0, 0.0])  # Folding must survive both.
    return variant


def without_images(folder):
    """Its loader raises when touched."""
    return replace(support.trainer(folder, max_images=None), batches=NoImages(support.FASHION))


def quantize(source, folder, **options):
    method, trainer = Quantization(**SMALL | options), without_images(folder)
    student = method.build(source)
    method.fit(student, trainer)
    variant = method.extract(student, "", trainer)
    content = Exporter(variant, support.FASHION, support.pixels(8), {}).file(FileFormat(precision=method.precision))
    return student, variant, content


def normalised(count=16):
    return (support.pixels(count) - 0.29) / 0.35


def layers_of(variant):
    return [module for module in variant.network.modules() if isinstance(module, FrozenLayer)]


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_touches_no_training_image_and_changes_neither_the_teacher_nor_any_statistics(teacher, tmp_path, recipe):
    before = deepcopy(teacher.network)
    with pytest.raises(MethodError, match="needs training images"):
        quantize(teacher, tmp_path, images="real")

    student, _, _ = quantize(teacher, tmp_path, recipe=recipe)

    assert support.same_state(teacher.network, before)
    assert support.same_state(student.source.network, before)
    ours, theirs = ({n.running_var.numpy().tobytes() for n in priors.norms_of(net)} for net in (student.graph, before))
    assert ours == theirs


@pytest.mark.parametrize(("recipe", "moves"), [("tuned", True), ("published", False)])
def test_ranges_move_after_calibration_only_where_they_are_learned(teacher, tmp_path, recipe, moves):
    calibrated, _, _ = quantize(teacher, tmp_path / "a", recipe=recipe, updates_per_epoch=0)
    tuned, _, _ = quantize(teacher, tmp_path / "b", recipe=recipe)

    a, b = ([m.scale() for m in s.modules() if isinstance(m, ActivationQuantizer)] for s in (calibrated, tuned))
    assert (a != b) == moves
    assert not support.same_state(calibrated, tuned)


def test_the_first_layer_can_be_as_narrow_as_the_others(teacher, tmp_path):
    options = {"weight_bits": 3, "first_layer_bits": 3, "images": "noise", "updates_per_epoch": 0}
    _, variant, _ = quantize(teacher, tmp_path, **options)
    assert layers_of(variant)[0].integers.abs().max() <= 4


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("bits", [2, 3, 5, 7])
def test_channels_and_activations_have_at_most_two_to_the_b_values(teacher, tmp_path, recipe, bits):
    options = {"weight_bits": bits, "activation_bits": bits, "images": "noise", "updates_per_epoch": 0}
    _, variant, _ = quantize(teacher, tmp_path, recipe=recipe, **options)
    convolutions = [layer for layer in layers_of(variant) if layer.integers.ndim == 4]
    counts = []
    for layer in convolutions[1:]:
        layer.register_forward_pre_hook(lambda _, inputs: counts.append(len(inputs[0].unique())))

    variant.network(10 * normalised())

    assert len(convolutions) == 15
    if recipe == "tuned" and bits < 4:
        assert convolutions.pop(0).integers.abs().max() >= 127
    assert max(len(row.unique()) for layer in convolutions for row in layer.integers) <= 2**bits
    assert max(counts) == 2**bits


@given(seed=st.integers(0, 999), bits=st.integers(2, 8), learned=st.booleans())
def test_inside_its_range_a_grid_errs_by_half_a_step_and_keeps_zeros(seed, bits, learned):
    with seeded(seed), torch.no_grad():
        conv = nn.Conv2d(4, 3, 3)
        conv.weight[0], conv.weight[1, 0] = 0, 0
        layer = QuantizedLayer(conv, None, None, bits=bits, learned=learned, mask=None)
        layer.calibrate()
        frozen = layer.frozen()

    scale = frozen.scale.view(-1, 1, 1, 1)
    errors = (frozen.integers * scale - conv.weight).abs()
    inside = (
        conv.weight.abs() <= (2 ** (bits - 1) - 1) * scale if learned else torch.ones_like(errors, dtype=torch.bool)
    )
    assert (errors <= scale * 0.5001)[inside].all()
    assert not frozen.integers[conv.weight == 0].any()
    assert frozen(torch.ones(1, 4, 3, 3)).isfinite().all()


def test_a_learned_range_gets_the_gradient_of_its_equation():
    quantizer = ActivationQuantizer(2, (0, np.inf), learned=True)
    quantizer.active = True
    x = torch.tensor([-1.0, 0.4, 1.7, 9.0], requires_grad=True)

    y = quantizer(x)
    y.sum().backward()

    assert y.tolist() == [0, 0, 2, 3]
    assert x.grad.tolist() == [0, 1, 1, 0]
    assert quantizer.log_scale.grad.item() == pytest.approx((0 - 0.4) + (2 - 1.7) + 3)


def test_gamma_zero_is_cross_entropy_and_a_larger_one_spares_easy_images():
    logits, labels = torch.tensor([[90.0, 0.0], [0.0, 1.0]], requires_grad=True), torch.tensor([0, 0])
    assert hard_sample_loss(logits, labels, 0) == functional.cross_entropy(logits, labels)
    wrong = torch.sigmoid(torch.tensor(1.0))
    assert hard_sample_loss(logits, labels, 2).item() == pytest.approx((wrong**2 * -(1 - wrong).log() / 2).item())
    assert torch.autograd.grad(hard_sample_loss(logits, labels, 0.5), logits)[0].isfinite().all()


@pytest.mark.parametrize("standardised", [False, True])
def test_the_statistics_loss_is_zero_where_they_match_and_has_the_right_gradient(standardised):
    with seeded(0):
        x, norm = (3 * torch.randn(4, 2, 5, 5) + 1).requires_grad_(), nn.BatchNorm2d(2, eps=1e-9)
    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
    plain = mean.square().mean() + ((variance.sqrt() if standardised else variance) - 1).square().mean()

    ours = priors.statistics_loss(x, norm, standardised)

    torch.testing.assert_close(torch.autograd.grad(ours, x), torch.autograd.grad(plain, x))
    norm.running_mean, norm.running_var = mean.detach(), variance.detach()
    assert priors.statistics_loss(x, norm, standardised).item() == pytest.approx(0, abs=1e-9)


def test_attention_has_unit_length_and_ignores_scale_and_position():
    with seeded(0):
        features = torch.randn(3, 4, 5, 5)
        shuffled = features.flatten(2)[:, :, torch.randperm(25)].view_as(features)
    torch.testing.assert_close(attention(features).norm(dim=1), torch.ones(3))
    torch.testing.assert_close(attention(7 * shuffled), attention(features))


@pytest.mark.parametrize("recipe", RECIPES)
def test_with_the_quantizers_off_the_student_is_the_teacher_and_nothing_is_lost(teacher, tmp_path, recipe):
    student = Quantization(recipe=recipe).build(teacher).graph
    tuning = Tuning(
        student, deepcopy(student), without_images(tmp_path).recipe, tuned=recipe == "tuned", alignment=1, step=0
    )

    logits, features = student(normalised())

    torch.testing.assert_close(logits, teacher.network(normalised()), rtol=0, atol=1e-4)
    assert len(features) == 6
    assert tuning.loss(normalised()) == 0


@pytest.mark.parametrize("recipe", RECIPES)
def test_promotion_is_one_signed_step_up_the_gradient(teacher, tmp_path, recipe):
    student, _, _ = quantize(teacher, tmp_path, recipe=recipe, images="noise", updates_per_epoch=0)
    float_graph, images = Quantization(recipe=recipe).build(teacher).graph, normalised(64)

    def run(step):
        tuning = Tuning(
            student.graph, float_graph, without_images(tmp_path).recipe, tuned=recipe == "tuned", alignment=1, step=step
        )
        seen = []
        with float_graph.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            return [(loss.backward(), loss.item())[1] for loss in tuning.losses(images, None)], seen

    (clean, _), (first, moved) = run(0.01)
    gradient = first.grad

    assert set(((moved - images) / 0.01).round(decimals=2).unique().tolist()) - {0} == {-1, 1}
    assert torch.equal(run(0.01)[1][1], moved)
    assert (gradient * (moved - images) >= 0).all()
    assert run(0)[0] == [pytest.approx(2 * clean)]


@pytest.mark.parametrize(
    "options",
    [
        {"weight_bits": 8, "activation_bits": 8, "widest_weight_bits": 7},
        {"widest_weight_bits": 7},
        {"weight_bits": 3, "activation_bits": 3, "widest_weight_bits": 7},
        {"recipe": "published"},
    ],
    ids=str,
)
def test_the_file_predicts_what_was_trained_with_optimisation_on_and_off(teacher, tmp_path, options):
    student, _, content = quantize(teacher, tmp_path, **options)
    pixels = torch.cat([support.pixels(400), 5 * support.pixels(100)])  # The bright ones hit the clips.
    with torch.no_grad():
        trained = student.graph((pixels - 0.29) / 0.35)[0].argmax(1).numpy()

    for optimised in (True, False):
        assert (session(content, optimised).run(None, {"image": pixels.numpy()})[0].argmax(1) == trained).mean() >= 0.99


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_the_file_is_packed_and_runs_wholly_on_integer_kernels(teacher, tmp_path, bits):
    _, variant, content = quantize(teacher, tmp_path, weight_bits=bits, images="noise", updates_per_epoch=0)
    model = onnx.load_from_string(content)
    operators = support.kernels(content, tmp_path)

    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, model.opset_import[0].version) == (7, 14)
    assert operators.count("QLinearConv") == 15
    assert not {"Conv", "FusedConv", "Add", "Gemm", "BitShift", "DequantizeLinear"} & set(operators)
    weights = sum(layer.integers.numel() for layer in layers_of(variant))
    assert len(content) < weights * 4 / (32 // bits) + 30_000
    assert graph.census(model, (1, 1, 28, 28)).params == weights + sum(len(layer.bias) for layer in layers_of(variant))


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_pruned_models_zeros_stay_zero(teacher, tmp_path, recipe):
    network = deepcopy(teacher.network)
    masks = {name: p.abs() > p.abs().quantile(0.9) for name, p in network.named_parameters() if p.ndim == 4}
    with torch.no_grad():
        for name, mask in masks.items():
            network.get_parameter(name).mul_(mask)

    _, variant, content = quantize(Variant(network, masks=masks), tmp_path, recipe=recipe, updates_per_epoch=8)

    stored = [layer.integers for layer in layers_of(variant)[:-1]]
    assert all(not integers[~mask].any() for integers, mask in zip(stored, masks.values(), strict=True))
    assert graph.census(onnx.load_from_string(content), (1, 1, 28, 28)).sparsity_pct > 89
    assert len(content) < len(quantize(teacher, tmp_path / "dense", recipe=recipe)[2])


def test_synthetic_images_serve_every_width_of_one_teacher(teacher, tmp_path, monkeypatch):
    made, batch = [], Synthesis._batch
    monkeypatch.setattr(Synthesis, "_batch", lambda *arguments: made.append(1) or batch(*arguments))
    other = Variant(support.scramble_norms(deepcopy(teacher.network)))
    runs = [(teacher, {}), (teacher, {"weight_bits": 3}), (teacher, {"hard_samples": 0}), (other, {})]

    counts = [(quantize(source, tmp_path, updates_per_epoch=0, **options), len(made))[1] for source, options in runs]

    assert counts == [1, 1, 2, 3]


def test_synthetic_images_and_tuning_recover_accuracy_that_noise_loses(teacher, tmp_path):
    def agreement(**options):
        _, variant, _ = quantize(teacher, tmp_path, weight_bits=3, activation_bits=3, image_count=32, **options)
        with torch.no_grad():
            return (
                (variant.network(normalised(500)).argmax(1) == teacher.network(normalised(500)).argmax(1))
                .float()
                .mean()
            )

    assert agreement(synthesis_steps=60, updates_per_epoch=60) > agreement(images="noise", updates_per_epoch=0) + 0.02


class Shared(nn.Module):
    """One ReLU module used twice, and a functional one."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList([nn.Conv2d(1, 10, 3), nn.Conv2d(10, 10, 3), nn.Conv2d(10, 10, 3)])
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        return functional.relu(self.convs[2](self.relu(self.convs[1](self.relu(self.convs[0](x)))))).mean((2, 3))


class Careless(Shared):
    def forward(self, x):
        x = self.convs[0](x)
        x.relu_()
        return self.convs[1](x).mean((2, 3))


def test_every_use_of_a_relu_gets_a_quantizer_of_its_own(tmp_path):
    student, _, _ = quantize(Variant(Shared()), tmp_path, images="noise", updates_per_epoch=0)
    assert [m.largest for m in student.modules() if isinstance(m, ActivationQuantizer)] == [255, 15, 15, 15]
    with pytest.raises(MethodError, match="differs from the original"):
        Quantization(images="noise").build(Variant(Careless()))


@pytest.mark.parametrize(
    "model", ["resnet20", "resnet18", "mobilenet-v1", "mobilenet-v2", "wrn-16-1", "small-vit", "test_efficientnet"]
)
def test_each_backbone_is_quantized_without_data_onto_integer_kernels(tmp_path, model):
    network = support.scramble_norms(support.fresh(model).network).eval()
    options = {"image_count": 2, "synthesis_steps": 2, "updates_per_epoch": 1, "activation_bits": 8}

    _, variant, content = quantize(Variant(network), tmp_path, **options)

    operators = support.kernels(content, tmp_path)
    integer = sum(operators.count(kernel) for kernel in ("QLinearConv", "QGemm", "MatMulIntegerToFloat"))
    assert integer == len(layers_of(variant)) == sum(isinstance(m, nn.Conv2d | nn.Linear) for m in network.modules())
    assert "BatchNormalization" not in operators or model == "wrn-16-1"  # Its norms come before the convolutions.
    assert "float" not in variant.note


class Fussy(nn.Conv2d):
    def forward(self, x):
        return super().forward(x if x.shape[2] > 8 else -x)


def test_weights_in_a_part_that_cannot_be_traced_stay_float_and_the_report_says_so(tmp_path):
    network = Shared()
    network.convs[1] = Fussy(10, 10, 3)

    _, variant, _ = quantize(Variant(network), tmp_path, images="noise")

    assert "48% of its weights stay float" in variant.note


def test_patches_that_are_all_alike_have_less_entropy_than_varied_ones():
    with seeded(0):
        varied = torch.randn(2, 17, 8)
    assert priors.patch_entropy(varied[:, :1].expand(-1, 17, -1), 2) + 0.3 < priors.patch_entropy(varied, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Quantization().build(Variant(Shared())), "batch-norm statistics or from a vision transformer"),
        (lambda: Quantization().build(support.fresh()), "needs a trained network"),
        (lambda: Quantization(weight_bits=1), "from 2 to 8"),
        (lambda: Quantization(activation_bits=9), "from 2 to 8"),
        (lambda: Quantization(promotion=-1), "promotion must be 0"),
    ],
)
def test_what_cannot_be_quantized_gets_a_clear_message(make, message):
    with pytest.raises(MethodError, match=message):
        make()
