"""All the variants as one network, chosen by a tensor, so that a single traced graph can switch between them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product

import torch
from torch import Tensor, nn

from effbench_methods.adaptive_depth.stages import is_norm

_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")


class Switchable(nn.Module):
    """The super-net, whose norms look their values up by variant, and whose skippable blocks `skip` can bypass.

    Folding the norms into the convolutions would give every variant weights of its own.
    """

    places: Tensor

    def __init__(self, skippable: Sequence[Sequence[str]], extract: Callable[[str], nn.Module]) -> None:
        """`skippable` names each stage's blocks, and `extract` gives a variant as an ordinary network."""
        super().__init__()
        self.flag_count = len(skippable)
        self.network = extract("F" * self.flag_count)
        self.register_buffer("places", 2 ** torch.arange(self.flag_count).flip(0))
        self._skippable = skippable
        self._tables: dict[tuple[str, str], tuple[Tensor, tuple[int, ...]]] = {}
        states = [_norm_values(extract("".join(skips))) for skips in product("FT", repeat=self.flag_count)]
        for (norm, name), in_full in states[0].items():
            # A skipped block's norms are never read.
            distinct, rows = torch.stack([s.get((norm, name), in_full) for s in states]).unique(True, True, dim=0)
            if len(distinct) > 1:
                order = list(dict.fromkeys(rows.tolist()))  # By first use, so that tables share their lookups.
                self._tables[norm, name] = distinct[order], tuple(map(order.index, rows.tolist()))
                delattr(self.network.get_submodule(norm), name)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        variant = (skip.long() * self.places).sum()
        rows = {rows: torch.tensor(rows)[variant] for rows in dict.fromkeys(rows for _, rows in self._tables.values())}
        for (norm, name), (table, lookup) in self._tables.items():
            setattr(self.network.get_submodule(norm), name, table[rows[lookup]])
        shallow: list[Tensor] = []

        def bypass(stage: int, _: nn.Module, __: object, deep: Tensor) -> Tensor:
            return torch.where(skip[stage], shallow[stage], deep)

        def keep(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            shallow.append(inputs[0].clone())  # The blocks may change it in place.

        with ExitStack() as hooks:
            for stage, blocks in enumerate(self._skippable):
                first, last = self.network.get_submodule(blocks[0]), self.network.get_submodule(blocks[-1])
                hooks.enter_context(first.register_forward_pre_hook(keep))
                hooks.enter_context(last.register_forward_hook(partial(bypass, stage)))
            logits: Tensor = self.network(x)
        return logits


def _norm_values(network: nn.Module) -> dict[tuple[str, str], Tensor]:
    return {
        (path, name): values.detach()
        for path, norm in network.named_modules()
        if is_norm(norm)
        for name in _NORM_TENSORS
        if (values := getattr(norm, name, None)) is not None
    }
