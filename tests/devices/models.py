"""Tiny ONNX classifiers with known behaviour."""

import numpy as np
import onnx
from onnx import numpy_helper

from effbench_devices.files import HashedFile


def save(path, text, opset=13, ir_version=7, **weights):
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return HashedFile.read(path)


def convolutions(path, depth=2, width=16, side=28, seed=0, **versions):
    """Its time grows with `depth`."""
    rng = np.random.default_rng(seed)
    shapes = {
        "w0": (width, 1, 3, 3),
        **{f"w{i}": (width, width, 3, 3) for i in range(1, depth + 1)},
        "head": (width, 10),
    }
    layers = "\n".join(f"x{i + 1} = Conv <pads = [1, 1, 1, 1]> (x{i}, w{i})" for i in range(depth + 1))
    text = f"""net (float[N, 1, {side}, {side}] x0) => (float[N, 10] logits) {{
        {layers}
        pooled = ReduceMax <axes = [2, 3], keepdims = 0> (x{depth + 1})
        logits = MatMul (pooled, head)
    }}"""
    weights = {name: (rng.normal(size=shape) / 12).astype(np.float32) for name, shape in shapes.items()}
    return save(path, text, **versions, **weights)


def endless(path):
    """Loads, and never returns from a call."""
    text = """net (float[N, 1, 28, 28] image) => (float[N, 1, 28, 28] logits) <bool go = {1}> {
        logits = Loop ("", go, image) <body = turn (int64 i, bool again, float[N, 1, 28, 28] x) => (bool more, float[N, 1, 28, 28] y) {
            more = Identity (again)
            y = Neg (x)
        }>
    }"""  # noqa: E501
    return save(path, text)


def heavy(path, megabytes, seed=0):
    text = "net (float[N, 784] image) => (float[N, C] logits) { logits = MatMul (image, w) }"
    return save(path, text, w=np.random.default_rng(seed).random((784, megabytes * 319), np.float32))
