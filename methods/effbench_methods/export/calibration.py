"""What a float graph's tensors hold on sample images."""

from collections.abc import Set
from copy import deepcopy
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from effbench_methods.export.sessions import open_session

_VALUES_PER_RUN = 100_000  # Of input. Small batches keep the activations in the processor's cache.
_FIRST_AXIS = "calibration/first-axis"


class Calibration(NamedTuple):
    ranges: dict[str, tuple[float, float]]  # The lowest and the highest value.
    typical: dict[str, float]  # The root mean square.
    means: dict[str, NDArray[np.float32]]  # Along the first axis, which has the images or their windows.


def calibrate(
    model: onnx.ModelProto, pixels: NDArray[np.float32], ranged: Set[str], sized: Set[str], averaged: Set[str]
) -> Calibration:
    probes = [
        *product(sorted(ranged), ["ReduceMin", "ReduceMax"]),
        *product(sorted(sized), ["ReduceSumSquare"]),
        *product(sorted(averaged), ["ReduceSum"]),
        *product(sorted(sized | averaged), ["Size"]),
    ]
    if not probes:
        return Calibration({}, {}, {})
    session = open_session(_probed(model, probes).SerializeToString())
    most = max(1, _VALUES_PER_RUN // pixels[0].size)
    batch_size = max(size for size in range(1, most + 1) if len(pixels) % size == 0)  # So that all sums have one shape.
    seen: dict[tuple[str, str], Any] = {}
    for at in range(0, len(pixels), batch_size):
        for probe, values in zip(probes, session.run(None, {"image": pixels[at : at + batch_size]}), strict=True):
            combine = {"ReduceMin": np.minimum, "ReduceMax": np.maximum}.get(probe[1], np.add)
            seen[probe] = combine(seen[probe], values) if at else values
    sums = {tensor: seen[tensor, "ReduceSum"] for tensor in averaged}
    return Calibration(
        {tensor: (seen[tensor, "ReduceMin"].item(), seen[tensor, "ReduceMax"].item()) for tensor in ranged},
        {tensor: (seen[tensor, "ReduceSumSquare"] / seen[tensor, "Size"]).item() ** 0.5 for tensor in sized},
        {tensor: total * (total.size / seen[tensor, "Size"].item()) for tensor, total in sums.items()},
    )


def _probed(model: onnx.ModelProto, probes: list[tuple[str, str]]) -> onnx.ModelProto:
    """The model, with each operator's result on its tensor as the outputs."""
    probed = deepcopy(model)
    del probed.graph.output[:]
    probed.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(1, np.int64), _FIRST_AXIS))
    for tensor, operator in probes:
        inputs = [tensor, _FIRST_AXIS] if operator == "ReduceSum" else [tensor]
        probed.graph.node.append(helper.make_node(operator, inputs, [f"{tensor}/{operator}"]))
        probed.graph.output.append(helper.make_empty_tensor_value_info(f"{tensor}/{operator}"))
    return probed
