"""From a PyTorch module to a plain ONNX graph that old runtimes load."""

import io
import tempfile
import warnings
from copy import deepcopy
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from effbench_methods.errors import VariantError
from effbench_methods.export.classifier import Classifier
from effbench_methods.export.sessions import open_session
from effbench_methods.export.shapes import fold_shapes
from effbench_methods.export.tidying import transpose_after_products


def trace(
    classifier: Classifier, pixels: Tensor, precision: str = "float32", skip: Tensor | None = None
) -> onnx.ModelProto:
    """Export with batch norms folded, and check the result against PyTorch on `pixels`. `skip` is a second input."""
    flags = {} if skip is None else {"skip": skip}
    feeds = {name: values.numpy() for name, values in {"image": pixels, **flags}.items()}
    # LayerNormalization is one operator from opset 17.
    opset = 17 if any(isinstance(module, nn.LayerNorm) for module in classifier.modules()) else 14
    traced = io.BytesIO()
    try:
        with warnings.catch_warnings(), torch.enable_grad():  # Without gradients, attention takes a fused path.
            warnings.simplefilter("ignore")  # The check below finds what the tracer's warnings guess at.
            # The dynamo exporter is over ten times slower, and cannot promise an opset below 18. Tracing fewer
            # images than are checked shows up a graph whose batch size got fixed.
            torch.onnx.export(
                classifier,
                (pixels[:2], *flags.values()),
                traced,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=opset,
                input_names=list(feeds),
                output_names=["logits"],
                dynamic_axes={"image": {0: "N"}, "logits": {0: "N"}},
            )
        content = traced.getvalue()
        model = onnx.load_from_string(content)
        if any(node.op_type == "Shape" for node in model.graph.node):
            fold_shapes(model, feeds | {"image": feeds["image"][:2]})
            content = model.SerializeToString()
        with tempfile.TemporaryDirectory() as folder:
            simplified = Path(folder, "model.onnx")
            (logits,) = open_session(content, simplified).run(None, feeds)
            graph = onnx.load(simplified).graph
    except Exception as error:  # Neither library has a common base for its errors.
        raise VariantError(f"The network cannot be exported to ONNX: {str(error).splitlines()[0]}") from error
    classifier.require_same(pixels, torch.from_numpy(logits), precision, *flags.values())
    del graph.value_info[:]
    return onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", opset)], producer_name="effbench"
    )


def halve(model: onnx.ModelProto) -> onnx.ModelProto:
    """Compute in float16, with the input and output still float32."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = deepcopy(model)
    transpose_after_products(model.graph)
    halved: onnx.ModelProto = convert_float_to_float16(model, keep_io_types=True)
    OnnxModel.graph_topological_sort(halved.graph, is_deterministic=True)  # The new casts are appended at the end.
    return halved
