"""The figures about a mask that reports draw."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


def sparsity_facts(dense: nn.Module, kept: Mapping[str, int]) -> dict[str, Any]:
    """`kept` counts what is left of each prunable weight tensor, by parameter name."""
    sizes = {name: dense.get_parameter(name).numel() for name in kept}
    pruned = sum(sizes.values()) - sum(kept.values())
    return {
        "pruned_of_prunable_pct": 100 * pruned / sum(sizes.values()),
        "pruned_of_all_pct": 100 * pruned / sum(parameter.numel() for parameter in dense.parameters()),
        "layer_sparsity_pct": {name.removesuffix(".weight"): 100 * (1 - kept[name] / sizes[name]) for name in kept},
    }


class MaskChanges:
    """How a mask moves over a stretch of training."""

    def __init__(self, mask: Tensor) -> None:
        self._previous = mask.clone()
        self._flipped = torch.zeros_like(mask)
        self._flips = mask.new_zeros((), dtype=torch.int64)
        self._first_kept = mask.count_nonzero()

    @property
    def flipped(self) -> Tensor:
        """The entries that changed at least once."""
        return self._flipped

    def record(self, mask: Tensor) -> None:
        changed = self._previous ^ mask
        self._flips += changed.count_nonzero()
        self._flipped |= changed
        self._previous.copy_(mask)

    def figures(self) -> dict[str, float]:
        """Every change is counted, so an entry that goes back and forth can take a share above 100%."""
        count, flips, kept = len(self._previous), int(self._flips), int(self._previous.count_nonzero())
        revivals = (flips + kept - int(self._first_kept)) // 2
        return {
            "pruned_pct": 100 * (1 - kept / count),
            "mask_flips_pct": 100 * flips / count,
            "revived_pct": 100 * revivals / count,
        }
