"""Files that store only the weights that are not zero."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from effbench_methods.export import Exporter, float_graph, int8
from effbench_methods.export.sparse import compress
from effbench_methods.interface import Variant
from effbench_methods.plain import FileFormat
from effbench_methods.pruning.masks import MaskedNetwork, flattened
from tests.methods import support
from tests.methods.test_export import kernels


def float_model(network):
    return Exporter(Variant(network), support.FASHION, support.pixels(), {"variant": "example"}).model(FileFormat())


@pytest.fixture(scope="module")
def models():
    network = MaskedNetwork(support.scramble_norms(support.fresh().network))
    network.refresh(flattened(network.weights()).abs(), 0.9)
    model = float_model(network.extract()[0])
    quantized = int8.quantize(model, support.pixels().numpy(), "u8s8")
    return {"float32": model, "float16": float_graph.halve(model), "int8": quantized}


@pytest.mark.parametrize(("precision", "most"), [("float32", 0.2), ("float16", 0.25), ("int8", 0.4)])
def test_the_file_is_smaller_and_runs_the_same_kernels_on_the_same_numbers(models, precision, most, tmp_path):
    model = models[precision]

    small = compress(model)

    onnx.checker.check_model(small, full_check=True)
    assert small.ByteSize() < most * model.ByteSize()
    assert (small.ir_version, small.opset_import[0].version, small.metadata_props) == (7, 14, model.metadata_props)
    ours, theirs = small.SerializeToString(), model.SerializeToString()
    assert torch.equal(support.run_onnx(ours, support.pixels()), support.run_onnx(theirs, support.pixels()))
    assert sorted(kernels(ours, tmp_path)) == sorted(kernels(theirs, tmp_path))


def test_a_dense_file_stays_as_it_is():
    model = float_model(support.scramble_norms(support.fresh().network))

    assert compress(model).SerializeToString() == model.SerializeToString()


@pytest.mark.parametrize("share", [0, 0.1])
@pytest.mark.parametrize("shape", [(7, 143), (8, 125)])
def test_a_tensor_of_any_size_comes_back_exactly(shape, share):
    rng = np.random.default_rng(0)
    array = np.where(rng.random(shape) < share, rng.normal(size=shape), 0).astype(np.float32)
    output = helper.make_tensor_value_info("out", onnx.TensorProto.FLOAT, shape)
    nodes, tensors = [helper.make_node("Identity", ["weight"], ["out"])], [numpy_helper.from_array(array, "weight")]
    model = helper.make_model(helper.make_graph(nodes, "one", [], [output], tensors))

    small = compress(model)

    assert small.ByteSize() < model.ByteSize() / 3
    assert np.array_equal(ReferenceEvaluator(small).run(None, {})[0], array)
