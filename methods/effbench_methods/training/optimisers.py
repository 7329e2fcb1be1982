"""The optimisers: Muon for convolutions and SGD for the rest, or else SGD or AdamW for all."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from effbench_methods.plain import Recipe

_MOMENTUM = 0.9
# Jordan's quintic, which drives every singular value to about 1 in a few steps.
_QUINTIC = (3.4445, -4.7750, 2.0315)
_QUINTIC_STEPS = 4
_TINY = 1e-12
_ADAM_DECAY = 0.05


class Muon(torch.optim.Optimizer):
    """Orthogonalised Nesterov momentum (Jordan et al., 2024), on filters whose norm is held fixed.

    A batch norm undoes a filter's scale, so only its direction matters. `lr` is the step as a share of the norm, and
    there is no weight decay to tune.
    """

    def __init__(self, filters: Iterable[Tensor], lr: float) -> None:
        super().__init__(filters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)  # One batched product serves all filters of a shape.
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._update(weights, group["lr"])

    def _update(self, weights: list[Any], rate: float) -> None:
        directions = []
        for weight in weights:
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            momentum = torch.add(weight.grad, state["momentum"], alpha=_MOMENTUM, out=state["momentum"])
            directions.append(weight.grad.add(momentum, alpha=_MOMENTUM))
        step = _unit(_orthogonalised(_matrices(directions)))
        current = _matrices(weights)
        norms = torch.linalg.matrix_norm(current, keepdim=True)
        moved = _unit(current.addcmul_(step, norms, value=-rate)).mul_(norms)
        for weight, values in zip(weights, moved, strict=True):
            rows = weight.movedim(1, -1)
            rows.copy_(values.view_as(rows))


def _matrices(filters: list[Tensor]) -> Tensor:
    """A row for each output channel. With the input channels last, no channels-last tensor is reordered."""
    return torch.stack([values.movedim(1, -1) for values in filters]).flatten(2)


def _unit(matrices: Tensor) -> Tensor:
    return matrices.div_(matrices.square().sum((1, 2), keepdim=True).sqrt_().add_(_TINY))


def _orthogonalised(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    a, b, c = _QUINTIC
    x = _unit(matrices)
    for _ in range(_QUINTIC_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def default_optimisers(network: nn.Module, recipe: Recipe) -> list[torch.optim.Optimizer]:
    learned = [parameter for parameter in network.parameters() if parameter.requires_grad]
    if recipe.adam_rate:
        matrices, vectors = [p for p in learned if p.ndim > 1], [p for p in learned if p.ndim <= 1]
        decayed: list[dict[str, Any]] = [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}]
        return [torch.optim.AdamW(decayed, recipe.adam_rate, weight_decay=_ADAM_DECAY, fused=True)]
    # Stems and depthwise filters are too thin to orthogonalise.
    filters = {p: None for p in learned if recipe.muon_rate and p.ndim == 4 and p.shape[1] > 3}
    groups: list[dict[str, Any]] = [
        {"params": [p for p in learned if p.ndim > 1 and p not in filters], "weight_decay": recipe.weight_decay},
        {"params": [p for p in learned if p.ndim <= 1], "weight_decay": recipe.weight_decay * recipe.decay_norms},
    ]
    sgd = torch.optim.SGD(groups, recipe.peak_rate, _MOMENTUM, nesterov=recipe.nesterov, foreach=True)
    return [sgd, Muon(list(filters), recipe.muon_rate)] if filters else [sgd]
