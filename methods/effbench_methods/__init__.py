"""Backbones, the training loop, export and the techniques. Importing this package does not import torch."""

import os

# ONNX Runtime's wheels send telemetry unless this is set before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
