"""From a PyTorch module to a `.pt2` program, for devices whose runtime is PyTorch."""

import io
from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import Tensor, nn

from effbench_methods.errors import VariantError
from effbench_methods.export.classifier import Classifier
from effbench_methods.plain import FileFormat


class _Half(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = deepcopy(classifier).half()

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.classifier(image.half())
        return logits.float()


def save(classifier: Classifier, pixels: Tensor, file_format: FileFormat, metadata: Mapping[str, str]) -> bytes:
    try:
        program = torch.export.export(
            _Half(classifier) if file_format.precision == "float16" else classifier,
            (torch.zeros_like(pixels),),  # The example is saved in the file, so it must not be training images.
            dynamic_shapes=({0: torch.export.Dim("N")},),
        )
    except Exception as error:  # torch.export has no common base for its errors.
        raise VariantError(f"The network cannot be exported as a program: {str(error).splitlines()[0]}") from error
    with torch.no_grad():
        logits = program.module()(pixels[1:])
    classifier.require_same(pixels[1:], logits, file_format.precision)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It names folders on this machine.
    saved = io.BytesIO()
    torch.export.save(program, saved, extra_files=dict(metadata))
    return saved.getvalue()
