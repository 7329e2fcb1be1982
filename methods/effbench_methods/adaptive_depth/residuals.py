"""How much each block changes its input. The method is meant to make that small where a block can be skipped."""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from effbench_methods.adaptive_depth.network import AdaptiveNetwork
from effbench_methods.training.loop import Trainer

_IMAGES = 64


def residual_sizes(whole: nn.Module, adaptive: AdaptiveNetwork, trainer: Trainer) -> list[dict[str, Any]]:
    """The mean of ‖output - input‖ / ‖input‖ over training images, for each block of `whole` that keeps its shape."""
    sources: dict[str, Tensor] = {}
    sizes: dict[str, list[float]] = defaultdict(list)

    def before(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        sources[name] = inputs[0].clone()  # The block may change it in place.

    def after(name: str, _: nn.Module, __: object, result: Tensor) -> None:
        if (source := sources.pop(name)).shape == result.shape:
            change, size = (values.flatten(1).norm(dim=1) for values in (result - source, source))
            sizes[name] += (change / size.clamp(min=1e-12)).tolist()

    with trainer.hardware.holding(whole), torch.no_grad(), ExitStack() as hooks:
        whole.eval()
        for name in (name for stage in adaptive.stages for name in stage.blocks):
            hooks.enter_context(whole.get_submodule(name).register_forward_pre_hook(partial(before, name)))
            hooks.enter_context(whole.get_submodule(name).register_forward_hook(partial(after, name)))
        for batch in trainer.batches.sample(_IMAGES):
            whole(batch)
    return [
        {"stage": number, "block": block, "skippable": name in skippable, "size": fmean(sizes[name])}
        for number, (stage, skippable) in enumerate(zip(adaptive.stages, adaptive.skippable, strict=True), start=1)
        for block, name in enumerate(stage.blocks, start=1)
        if name in sizes
    ]
