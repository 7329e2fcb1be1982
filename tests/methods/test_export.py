import io
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from effbench import graph
from effbench_methods import resize_rule
from effbench_methods.errors import VariantError
from effbench_methods.export import Exporter, qdq
from effbench_methods.export.sessions import open_session
from effbench_methods.interface import Variant
from effbench_methods.plain import FileFormat, Framing
from effbench_methods.training.loop import seeded
from tests.methods import support
from tests.methods.support import kernels

SCHEMES = ["u8s8", "u8s7", "s8s8", "s8s8-symmetric"]


def exporter_of(network):
    return Exporter(Variant(network), support.FASHION, support.pixels(64, "train"), {"variant": "example"})


def int8(scheme):
    return FileFormat(precision="int8", int8_scheme=scheme)


def expected_of(network):
    with torch.no_grad():
        return network.eval()((support.pixels() - 0.29) / 0.35)


def relative_error(content, network):
    expected = expected_of(network)
    return ((support.run_onnx(content, support.pixels()) - expected).abs().max() / expected.abs().max()).item()


@pytest.fixture(scope="module", params=["small-resnet", "resnet20"])
def resnet(request):
    network = support.scramble_norms(support.fresh(request.param).network)
    return network, exporter_of(network)


@pytest.fixture(scope="module")
def transformer():
    with seeded(0):
        vit = torchvision.models.VisionTransformer(
            28, 7, num_layers=2, num_heads=2, hidden_dim=32, mlp_dim=64, num_classes=10
        )
        nn.init.normal_(vit.heads.head.weight)
        network = nn.Sequential(nn.Conv2d(1, 3, 1), vit)
    return network, exporter_of(network)


@pytest.mark.parametrize("form", [FileFormat(), FileFormat(precision="float16"), *map(int8, SCHEMES)], ids=str)
def test_every_file_keeps_the_contract_and_suits_old_runtimes(resnet, form):
    model = onnx.load_from_string(resnet[1].file(form))

    onnx.checker.check_model(model, full_check=True)
    (image,), (logits,) = model.graph.input, model.graph.output
    assert (image.name, logits.name) == ("image", "logits")
    assert image.type.tensor_type.elem_type == logits.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    assert [size.dim_param or size.dim_value for size in image.type.tensor_type.shape.dim] == ["N", 1, 28, 28]
    assert (model.ir_version, [(opset.domain, opset.version) for opset in model.opset_import]) == (7, [("", 14)])
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert json.loads(metadata["classes"]) == list("abcdefghij")
    assert json.loads(metadata["origin"]) == {"variant": "example"}
    assert "28 x 28" in metadata["resize"]


@pytest.mark.parametrize(
    ("form", "tolerance"),
    [
        (FileFormat(), 1e-5),
        (FileFormat(precision="float16"), 1e-2),
        (int8("u8s7"), 0.08),
    ],
    ids=str,
)
def test_a_file_computes_what_pytorch_does_from_raw_pixels(resnet, form, tolerance):
    assert relative_error(resnet[1].file(form), resnet[0]) < tolerance


@pytest.mark.parametrize("scheme", SCHEMES)
def test_int8_computes_what_pytorch_does_where_sums_do_not_saturate(resnet, scheme):
    # Unfused, so that an x86 without VNNI can stand in for the processors that each scheme is for.
    session = open_session(resnet[1].file(int8(scheme)), optimised=False)
    logits, expected = session.run(None, {"image": support.pixels().numpy()})[0], expected_of(resnet[0]).numpy()
    assert np.abs(logits - expected).max() < 0.08 * np.abs(expected).max()


def test_int8_runs_wholly_on_integer_kernels(resnet, tmp_path):
    convolutions = sum(isinstance(module, nn.Conv2d) for module in resnet[0].modules())
    operators = kernels(resnet[1].file(int8("u8s8")), tmp_path)
    assert operators.count("QLinearConv") == convolutions
    assert not {"Conv", "FusedConv", "Add", "Relu", "Gemm"} & set(operators)


@pytest.mark.parametrize(("scheme", "largest"), [("u8s8", 127), ("u8s7", 63)])
def test_the_reduced_range_cannot_overflow_a_16_bit_sum(resnet, scheme, largest):
    tensors = map(onnx.numpy_helper.to_array, onnx.load_from_string(resnet[1].file(int8(scheme))).graph.initializer)
    assert {int(np.abs(weights).max()) for weights in tensors if weights.ndim == 4 and weights.dtype == np.int8} == {
        largest
    }


@given(seed=st.integers(0, 10_000), side=st.integers(1, 7), sparsity=st.floats(0, 0.9))
def test_rounding_keeps_each_windows_sum_its_zeros_and_its_range(seed, side, sparsity):
    rng, shape = np.random.default_rng(seed), (4, 3, side, side)
    steps = (rng.normal(0, 80, shape).clip(-127, 127) * (rng.random(shape) > sparsity)).astype(np.float32)

    integers = qdq.rounded(steps)

    assert np.array_equal(integers, np.rint(integers))
    assert np.abs((integers - steps).sum((2, 3))).max() <= 0.501
    assert np.abs(integers - steps).max() < 1
    assert np.abs(integers).max() <= 127
    assert not integers[steps == 0].any()


def test_a_channel_whose_weights_have_decayed_keeps_its_bias_in_int8():
    with seeded(0), torch.no_grad():
        network = nn.Sequential(nn.Conv2d(1, 10, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        network[0].weight[:5] *= 1e-12
        network[0].bias[:5] = 1
    assert relative_error(exporter_of(network).file(int8("u8s7")), network) < 0.05


@pytest.mark.parametrize("scheme", ["u8s7", "s8s8-symmetric"])
@pytest.mark.parametrize(
    "layout", [{"padding": "same"}, {"stride": 2}, {"groups": 2, "dilation": 2, "padding": (9, 2)}]
)
def test_rounded_weights_do_not_shift_a_channels_mean(scheme, layout):
    with seeded(0), torch.no_grad():
        network = nn.Sequential(nn.Conv2d(1, 128, 1), nn.Conv2d(128, 10, 3, **layout), nn.AdaptiveAvgPool2d(1))
        network[0].weight[1:] *= 0.1
        network[0].weight[0] = network[0].bias[0] = 0
        network[0].bias[1:] = 2
        network[1].weight.fill_(1e-3)
        network[1].weight[:, 0] = 4  # Reads zeros, and makes the grid so coarse that the others round to nothing.
        network.append(nn.Flatten())
    session = open_session(exporter_of(network).file(int8(scheme)), optimised=False)

    logits = session.run(None, {"image": support.pixels().numpy()})[0]

    np.testing.assert_allclose(logits[:, :5].mean(), expected_of(network)[:, :5].mean(), rtol=0.05)


def test_a_vision_transformer_exports_in_float_and_int8(transformer, tmp_path):
    network, exporter = transformer
    model = exporter.model(FileFormat())

    assert (model.ir_version, model.opset_import[0].version) == (8, 17)
    assert relative_error(exporter.file(FileFormat()), network) < 1e-5
    assert relative_error(exporter.file(int8("u8s7")), network) < 0.1
    assert "MatMulIntegerToFloat" in kernels(exporter.file(int8("u8s8")), tmp_path)
    block_macs = 17 * (4 * 32 * 32 + 2 * 32 * 64) + 2 * 17 * 17 * 32
    assert graph.census(model, (1, 1, 28, 28)).macs == 3 * 784 + 16 * 32 * 147 + 2 * block_macs + 320


def test_a_patch_embedding_and_a_layer_with_huge_outliers_stay_float_in_int8():
    with seeded(0), torch.no_grad():
        layers = [nn.Linear(49, 512), nn.Linear(512, 16), nn.ReLU(), nn.Linear(16, 10)]
        network = nn.Sequential(nn.Conv2d(1, 64, 4, 4), nn.Flatten(2), *layers, nn.Flatten())
        network[0].weight[0] *= 30  # One token has one huge value, which the next layer ignores.
        layers[0].weight[0] *= 3000
        layers[1].weight[:, 0] = 0

    content = exporter_of(network).file(int8("u8s7"))

    stored = onnx.load_from_string(content).graph.initializer
    matrices = {
        tuple(tensor.dims): tensor.data_type == onnx.TensorProto.INT8 for tensor in stored if len(tensor.dims) > 1
    }
    assert [matrices[shape] for shape in [(64, 1, 4, 4), (49, 512), (512, 16), (16, 10)]] == [False, True, False, True]
    assert relative_error(content, network) < 0.05


def test_a_float16_file_with_pytorchs_attention_loads_on_a_processor(transformer, tmp_path):
    network, exporter = transformer
    content = exporter.file(FileFormat(precision="float16"))
    (tmp_path / "half.onnx").write_bytes(content)
    # First in a process of its own, since the fault was a crash.
    load = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"
    subprocess.run([sys.executable, "-c", load, tmp_path / "half.onnx"], check=True)
    assert relative_error(content, network) < 1e-2


@pytest.mark.parametrize("framing", [Framing(), Framing(interpolation="bicubic", crop_share=0.875)])
def test_a_file_says_how_its_images_are_framed(framing):
    exporter = Exporter(Variant(nn.Flatten()), replace(support.FASHION, framing=framing), support.pixels(1), {})
    metadata = {entry.key: entry.value for entry in onnx.load_from_string(exporter.file(FileFormat())).metadata_props}
    assert resize_rule.parse(metadata["resize"]) == framing


def test_exporting_twice_gives_the_same_bytes(resnet):
    assert exporter_of(resnet[0]).file(int8("u8s8")) == resnet[1].file(int8("u8s8"))


class Branching(nn.Module):
    def forward(self, x):
        return x.flatten(1)[:, 400:410] * (1 if len(x) == 4 else 2)


class Unsupported(nn.Module):
    def forward(self, x):
        return torch.linalg.eigvalsh(x[:, 0, :10, :10])


@pytest.mark.parametrize(
    ("network", "message"), [(Branching(), "does not compute"), (Unsupported(), "cannot be exported")]
)
def test_a_graph_that_would_be_wrong_is_never_handed_over(network, message):
    with pytest.raises(VariantError, match=message):
        exporter_of(network).file(FileFormat())


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("float16", 1e-2)])
def test_a_program_computes_the_same_and_holds_no_training_image(precision, tolerance):
    network = support.scramble_norms(support.fresh().network)
    metadata = {"classes": ""}
    content = exporter_of(network).file(FileFormat(container="pt2", precision=precision))

    program = torch.export.load(io.BytesIO(content), extra_files=metadata)

    torch.testing.assert_close(program.module()(support.pixels()), expected_of(network), rtol=0, atol=tolerance)
    assert sys.prefix.encode() not in content
    assert not program.example_inputs[0][0].any()
    assert json.loads(metadata["classes"]) == list("abcdefghij")
