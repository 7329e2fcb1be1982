"""A network with its preprocessing, as it ships."""

import torch
from torch import Tensor, nn

from effbench_methods.errors import VariantError
from effbench_methods.plain import ImageSpec

# As a share of the largest logit: far above rounding, and far below what a wrong graph gives.
_TOLERANCE = {"float32": 1e-3, "float16": 5e-2}
_QUANTIZED_TOLERANCE = 0.25


class Classifier(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, spec: ImageSpec) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.tensor(spec.mean).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(spec.std).view(1, -1, 1, 1))

    def forward(self, image: Tensor, *flags: Tensor) -> Tensor:
        logits: Tensor = self.network((image - self.mean) / self.std, *flags)
        return logits

    def require_same(self, pixels: Tensor, exported_logits: Tensor, precision: str, *flags: Tensor) -> None:
        with torch.no_grad():
            expected = self(pixels, *flags)
        if exported_logits.shape != expected.shape or not _close(exported_logits, expected, precision):
            raise VariantError(
                "The exported file does not compute what the PyTorch network does. The network's outputs must be "
                "finite, and its code must not branch on the values or the number of its images."
            )


def _close(logits: Tensor, expected: Tensor, precision: str) -> bool:
    errors = (logits - expected).abs().amax(1) / expected.abs().max().clamp(min=1e-30)
    if precision in _TOLERANCE:
        return bool(errors.max() <= _TOLERANCE[precision])
    # On coarse grids, one value that rounds the other way moves all that follow it in that image.
    return bool(errors.median() <= _QUANTIZED_TOLERANCE)
