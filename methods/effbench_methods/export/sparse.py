"""Stores a mostly zero tensor as a bit for each entry and the values that are not zero.

Standard operators rebuild it, and a runtime folds those into a constant when it loads the file. ONNX's own sparse
tensors spend 8 bytes on each index, which leaves a 90% sparse float file twice as large and saves nothing in int8.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

from effbench_methods.export.rebuilding import Steps, rebuild_where_smaller


def compress(model: ModelProto) -> ModelProto:
    """The same computation in a smaller file. Tensors that would not get smaller stay as they are."""
    return rebuild_where_smaller(model, "s", _expand)


def _expand(array: NDArray[Any], steps: Steps) -> str:
    """An entry is values[bit * (the number of set bits up to it)], where values[0] is zero."""
    present = array.ravel() != 0
    octets = np.packbits(present)
    places, two, axis = (steps.constant(np.array(n, np.int32)) for n in (2 ** np.arange(7, -1, -1), 2, 0))
    wide = steps.node("Cast", steps.constant(octets[:, None]), to=TensorProto.INT32)
    bits = steps.shaped(steps.node("Mod", steps.node("Div", wide, places), two), 8 * len(octets), (array.size,))
    positions = steps.node("Mul", steps.node("CumSum", bits, axis), bits)
    values = steps.constant(np.concatenate([np.zeros(1, array.dtype), array.ravel()[present]]))
    return steps.node("Gather", values, steps.shaped(positions, array.size, array.shape))
