"""Stores a mostly zero tensor as a bit for each entry and the values that are not zero.

Standard operators rebuild it, and a runtime folds those into a constant when it loads the file. ONNX's own sparse
tensors spend 8 bytes on each index, which leaves a 90% sparse float file twice as large and saves nothing in int8.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

from effbench_methods.export.rebuilding import Steps, rebuild_where_smaller

_PLACES = 2 ** np.arange(7, -1, -1, dtype=np.int32)  # Of a byte's bits, as NumPy packs them.


def compress(model: ModelProto) -> ModelProto:
    """The same computation in a smaller file. Tensors that would not get smaller stay as they are."""
    return rebuild_where_smaller(model, "s", _from_bitmap)


def _from_bitmap(array: NDArray[Any], steps: Steps) -> str | None:
    """An entry is values[bit * (the number of set bits up to it)], where values[0] is zero."""
    if array.ndim < 2:
        return None  # Zero points must stay where tools that read quantized graphs look for them.
    node, constant = steps.node, steps.constant
    present = array.ravel() != 0
    packed = np.packbits(present)
    octets = node("Cast", constant(packed[:, None]), to=TensorProto.INT32)
    bits = node("Mod", node("Div", octets, constant(_PLACES)), constant(np.array(2, np.int32)))
    bits = node("Reshape", bits, constant(np.array([-1], np.int64)))
    positions = node("Mul", node("CumSum", bits, constant(np.array(0, np.int32))), bits)
    values = constant(np.concatenate([np.zeros(1, array.dtype), array.ravel()[present]]))
    return node("Gather", values, steps.shaped(positions, 8 * len(packed), array.shape))
