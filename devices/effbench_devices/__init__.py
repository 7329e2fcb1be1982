"""Devices, and the measuring of model files on them. This file travels to boards with the worker."""

import os

# ONNX Runtime's wheels send telemetry unless this is set before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
