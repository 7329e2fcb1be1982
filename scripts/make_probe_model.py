"""Make the model with which the worker tries out a runtime: a dot product of 64 bytes and 64 weights of 127."""

from pathlib import Path

import onnx

TEXT = f"""
<ir_version: 7, opset_import: ["" : 13]>
probe (uint8[1, 64] x) => (int32[1, 1] y) <int8[64, 1] w = {{{", ".join(["127"] * 64)}}}> {{
    y = MatMulInteger(x, w)
}}
"""

if __name__ == "__main__":
    onnx.save(onnx.parser.parse_model(TEXT), Path(__file__).parents[1] / "devices/effbench_devices/worker/probe.onnx")
