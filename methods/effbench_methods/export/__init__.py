"""The one exporter: any traceable module becomes files that take images from 0 to 1 and give logits."""

import json
from collections.abc import Mapping
from functools import cached_property

import onnx
from torch import Tensor

from effbench_methods.export import float_graph, program
from effbench_methods.export.classifier import Classifier
from effbench_methods.export.int8 import quantize
from effbench_methods.interface import Variant
from effbench_methods.plain import FileFormat, ImageSpec

CALIBRATION_IMAGES = 128
_CHECKED_IMAGES = 4


class Exporter:
    """Makes every format of one network, from one trace."""

    def __init__(self, variant: Variant, spec: ImageSpec, pixels: Tensor, origin: Mapping[str, str]) -> None:
        """`pixels` are training images as the files will take them. They check the export and calibrate int8."""
        self._classifier = Classifier(variant.network, spec).eval()
        self._pixels = pixels
        self._metadata = {
            "classes": json.dumps(spec.classes),
            "resize": f"bilinear, to {spec.width} x {spec.height} (width x height), without cropping",
            "origin": json.dumps(dict(origin)),
        }

    @cached_property
    def float_model(self) -> onnx.ModelProto:
        model = float_graph.trace(self._classifier, self._pixels[:_CHECKED_IMAGES])
        onnx.helper.set_model_props(model, self._metadata)
        return model

    def file(self, file_format: FileFormat) -> bytes:
        if file_format.container == "pt2":
            return program.save(self._classifier, self._pixels[:_CHECKED_IMAGES], file_format, self._metadata)
        model = self.float_model
        if file_format.int8_scheme:
            model = quantize(model, self._pixels.numpy(), file_format.int8_scheme)
        elif file_format.precision == "float16":
            model = float_graph.halve(model)
        content: bytes = model.SerializeToString(deterministic=True)
        return content
