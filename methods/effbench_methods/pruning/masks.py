"""A network with dense weights and a mask over them."""

import math
from copy import deepcopy

import torch
from torch import Tensor, nn

from effbench_methods.errors import MethodError
from effbench_methods.pruning.selection import keep_largest, protect_two_of_four

_TINY = 1e-18


def prunable_weights(network: nn.Module) -> dict[str, Tensor]:
    """Those of every convolution and linear layer but the classifier, which comes last unless the network names it."""
    layers = {name: layer for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear)}
    head = named if (named := getattr(network, "head_name", None)) in layers else next(reversed(layers), None)
    return {f"{name}.weight": layer.weight for name, layer in layers.items() if name != head}


class MaskedNetwork(nn.Module):
    """The prunable weights are handled as one flat vector, in which a filter's input channels lie side by side."""

    mask: Tensor
    thresholds: Tensor  # For each layer, a score that no pruned weight exceeds. The same in all, but for floors.
    settled_epoch: Tensor  # For each weight, the last epoch in which it was pruned or revived.

    def __init__(self, backbone: nn.Module, *, two_of_four: bool = False, soft_threshold: bool = False) -> None:
        super().__init__()
        self.backbone = deepcopy(backbone)
        self._two_of_four, self._soft_threshold = two_of_four, soft_threshold
        self._shapes = {
            name: weight.movedim(1, -1).shape
            for name, weight in prunable_weights(backbone).items()
            if not two_of_four or weight.shape[1] % 4 == 0
        }
        if not self._shapes:
            raise MethodError("It has no layer that can be pruned in this way. Choose another --model.")
        self._sizes = [shape.numel() for shape in self._shapes.values()]
        self._floors = [shape[0] for shape in self._shapes.values()]
        count = sum(self._sizes)
        self.register_buffer("mask", torch.ones(count, dtype=torch.bool))
        self.register_buffer("thresholds", torch.zeros(len(self._sizes)))
        self.register_buffer("settled_epoch", torch.zeros(count, dtype=torch.int16))

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.backbone(x)
        return logits

    def weights(self) -> list[Tensor]:
        return [self.backbone.get_parameter(name) for name in self._shapes]

    def by_layer(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of a flat vector, shaped like the weights."""
        parts = zip(self._shapes.items(), flat.split(self._sizes), strict=True)
        return {name: part.view(shape).movedim(-1, 1) for (name, shape), part in parts}

    def refresh(self, scores: Tensor, sparsity: float) -> None:
        """Mask the lowest scores of all layers together, but leave each layer as many weights as it has filters."""
        pruned_count = self._pruned_count(sparsity)
        kept, threshold = keep_largest(protect_two_of_four(scores) if self._two_of_four else scores, pruned_count)
        counts = torch.stack([layer.count_nonzero() for layer in kept.split(self._sizes)]).tolist()
        if any(count < floor for count, floor in zip(counts, self._floors, strict=True)):
            protected = scores.clone()
            for layer, floor in zip(protected.split(self._sizes), self._floors, strict=True):
                layer.masked_fill_(keep_largest(layer, len(layer) - floor)[0], torch.inf)
            kept, _ = keep_largest(protected, pruned_count)
            threshold = torch.stack([layer.max() for layer in (scores * ~kept).split(self._sizes)])
        self.mask.copy_(kept)
        self.thresholds.copy_(threshold)

    def masked(self, dense: Tensor) -> Tensor:
        """u = m * w, or with a soft threshold h, Feather's m * sign(w) * (|w|^3 - h^3)^(1/3)."""
        kept = dense * self.mask
        if not self._soft_threshold:
            return kept
        # As the factor (1 - (h / |w|)^3)^(1/3), which is exactly 1 while nothing is pruned.
        factors = dense.abs().clamp_(min=_TINY).reciprocal_()
        torch._foreach_mul_(factors.split(self._sizes), self.thresholds.unbind())
        return kept.mul_(factors.pow_(3).neg_().add_(1).clamp_(min=_TINY).log_().div_(3).exp_())

    def extract(self) -> tuple[nn.Module, dict[str, Tensor]]:
        """An ordinary network with zeros in it, and the masks by parameter name."""
        plain = deepcopy(self.backbone).eval()
        plain.load_state_dict(self.by_layer(self.masked(flattened(self.weights()))), strict=False)
        return plain, {name: mask.contiguous().clone() for name, mask in self.by_layer(self.mask).items()}

    def require_room_for(self, sparsity: float) -> None:
        kept, filters = len(self.mask) - self._pruned_count(sparsity), sum(self._floors)
        if kept < filters:
            raise MethodError(
                f"A sparsity of {sparsity} would empty a layer: it leaves {kept:,} weights for {filters:,} filters. "
                f"Choose one below {math.floor(1000 * (1 - filters / len(self.mask))) / 1000}."
            )

    def _pruned_count(self, sparsity: float) -> int:
        return math.floor(sparsity * len(self.mask))


def flattened(tensors: list[Tensor]) -> Tensor:
    """A copy of tensors shaped like the weights, in the order of the mask."""
    return torch.cat([tensor.detach().movedim(1, -1).flatten() for tensor in tensors])
