"""ONNX Runtime sessions for the exporter's own checks and calibration."""

from pathlib import Path

import onnxruntime
import torch

# A file's quantizers must stay as they were learned.
_QUANTIZER_REWRITES = ["DoubleQDQPairsRemover", "QDQPropagationTransformer", "WeightBiasQuantization"]


def open_session(
    model: bytes, simplified_path: Path | None = None, optimised: bool = True
) -> onnxruntime.InferenceSession:
    """With `simplified_path`, also save the graph there with constants folded, in standard operators only."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 3
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if simplified_path:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(simplified_path)
    skipped = _QUANTIZER_REWRITES if simplified_path else []
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], disabled_optimizers=skipped)
