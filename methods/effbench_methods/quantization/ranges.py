"""The search for a quantizer's range."""

import torch
from torch import Tensor

SMALLEST_SCALE = 1e-8
_SHRINKS = torch.logspace(0, -1.3, 40)
_POWER = 2.4  # Above 2, so that clipping a large value counts for more than squared error makes it.


def best_shrink(steps: Tensor, lowest: float, highest: float) -> Tensor:
    """For each row of values, given in steps of a min-max grid, the factor on that grid that loses least."""
    shrinks = _SHRINKS.to(steps.device)
    errors = [((steps / s).round().clamp(lowest, highest) * s - steps).abs().pow(_POWER).mean(1) for s in shrinks]
    return shrinks[torch.stack(errors).argmin(0)]
