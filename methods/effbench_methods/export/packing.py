"""Stores weights of fewer than 8 bits side by side in 32-bit words.

Standard operators unpack them, and a runtime folds those into an int8 constant when it loads the file. ONNX's own
4-bit type needs opset 21, which old boards cannot read, and saves nothing more at 3 or 2 bits.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

from effbench_methods.export.rebuilding import Steps, rebuild_where_smaller

_WORD_BITS = 32


def pack(model: ModelProto) -> ModelProto:
    return rebuild_where_smaller(model, "p", _unpack)


def _unpack(array: NDArray[Any], steps: Steps) -> str | None:
    if array.dtype != np.int8 or array.ndim < 2:
        return None
    values = array.astype(np.int32)
    # Asymmetric grids fit their bits only once each output channel's own lowest integer is taken off.
    others = [None, tuple(range(1, array.ndim)), tuple(range(array.ndim - 1))]
    lowest = min((values.min(axis=axes, keepdims=True) for axes in others), key=lambda low: _bits(values - low))
    bits = _bits(values - lowest)
    shifts = np.arange(0, _WORD_BITS - bits + 1, bits, dtype=np.uint32)
    fields = np.pad((values - lowest).ravel().astype(np.uint32), (0, -array.size % len(shifts)))
    words = (fields.reshape(-1, len(shifts)) << shifts).sum(axis=1, keepdims=True, dtype=np.uint32)

    shifted = steps.node("BitShift", steps.constant(words), steps.constant(shifts), direction="RIGHT")
    unpacked = steps.node("Mod", shifted, steps.constant(np.array(1 << bits, np.uint32)))
    shaped = steps.shaped(steps.node("Cast", unpacked, to=TensorProto.INT32), fields.size, array.shape)
    return steps.node("Cast", steps.node("Add", shaped, steps.constant(lowest)), to=TensorProto.INT8)


def _bits(values: NDArray[np.int32]) -> int:
    return max(1, int(values.max()).bit_length())
