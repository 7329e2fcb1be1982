"""The one exporter: any traceable module becomes files that take images from 0 to 1 and give logits."""

import json
from collections.abc import Mapping
from copy import deepcopy

import onnx
import torch
from torch import Tensor

from effbench_methods import resize_rule
from effbench_methods.errors import VariantError
from effbench_methods.export import float_graph, program
from effbench_methods.export.branching import branch
from effbench_methods.export.classifier import Classifier
from effbench_methods.export.int8 import quantize
from effbench_methods.export.packing import pack
from effbench_methods.export.sessions import open_session
from effbench_methods.export.sparse import compress
from effbench_methods.export.tidying import pad_integers, shorten_names
from effbench_methods.interface import Variant
from effbench_methods.plain import FileFormat, ImageSpec

CALIBRATION_IMAGES = 128
CHECKED_IMAGES = 4


class Exporter:
    """Makes every format of one network, from one trace."""

    def __init__(self, variant: Variant, spec: ImageSpec, pixels: Tensor, origin: Mapping[str, str]) -> None:
        """`pixels` are training images as the files will take them. They check the export and calibrate int8."""
        self._classifier = Classifier(variant.network, spec).eval()
        self._pixels = pixels
        self._checked = pixels[torch.arange(CHECKED_IMAGES) % len(pixels)]
        self._sparse = bool(variant.masks)
        self._traced: onnx.ModelProto | None = None
        self._metadata = {
            "classes": json.dumps(spec.classes),
            "resize": resize_rule.describe(spec),
            "origin": json.dumps(dict(origin)),
        }

    def model(self, file_format: FileFormat) -> onnx.ModelProto:
        """The traced graph that a format starts from, with its weights stored plainly."""
        if self._traced is None:
            precision = file_format.precision if file_format.is_learned else "float32"
            self._traced = float_graph.trace(self._classifier, self._checked, precision)
        return self._traced

    def file(self, file_format: FileFormat) -> bytes:
        if file_format.container == "pt2":
            return program.save(self._classifier, self._checked, file_format, self._metadata)
        model = self.model(file_format)
        if file_format.int8_scheme:
            model = quantize(model, self._pixels.numpy(), file_format.int8_scheme)
            if file_format.int8_scheme != "s8s8-symmetric":  # TensorRT takes integers only next to a quantizer.
                pad_integers(model.graph)
        elif file_format.precision == "float16":
            model = float_graph.halve(model)
        elif file_format.is_learned:
            model = deepcopy(model)
            pad_integers(model.graph)
            shorten_names(model.graph)
        onnx.helper.set_model_props(model, self._metadata | {"precision": file_format.precision})
        forms = [pack(model) if file_format.is_learned else model, *([compress(model)] if self._sparse else [])]
        content: bytes = min(forms, key=onnx.ModelProto.ByteSize).SerializeToString(deterministic=True)
        return content

    def switchable_file(self, flag_count: int) -> bytes:
        """In float32, of a network that takes `skip`, a boolean for each stage, beside its images."""
        pixels, skip = self._checked, torch.arange(flag_count) % 2 == 0
        model = branch(float_graph.trace(self._classifier, pixels, "float32", skip))
        if sum(node.op_type == "If" for node in model.graph.node) < flag_count:
            raise VariantError("The switchable file would run the blocks that it skips. Set switchable_file = false.")
        onnx.helper.set_model_props(model, self._metadata | {"precision": "float32"})
        content: bytes = model.SerializeToString(deterministic=True)
        session = open_session(content)
        for flags in (skip, ~skip):  # Both sides of every branch.
            (logits,) = session.run(None, {"image": pixels.numpy(), "skip": flags.numpy()})
            self._classifier.require_same(pixels, torch.from_numpy(logits), "float32", flags)
        return content
