"""Adaptive-depth variants as the pieces that a cost table times: the base-net, and each block that can be skipped."""

import random
from functools import partial
from itertools import product

import torch

from effbench_methods import backbones
from effbench_methods.adaptive_depth.network import AdaptiveNetwork
from effbench_methods.interface import Catalogue, Piece
from effbench_methods.plain import ImageSpec

_BASE_NET = "base-net"
_MOST_EXAMPLES = 16


def catalogue_of(model: str, images: tuple[int, int, int, int]) -> Catalogue:
    """A variant costs the base-net, plus the blocks `stage-N/...` of each stage N that it runs in full."""
    channels, height, width, classes = images
    names = tuple(map(str, range(classes)))
    spec = ImageSpec(channels=channels, height=height, width=width, classes=names, mean=(0,), std=(1,))
    network = AdaptiveNetwork(backbones.create(model, spec))
    count, full = len(network.skippable), network.extract("F" * len(network.skippable))
    stages = [{f"stage-{n}/{block}": block for block in blocks} for n, blocks in enumerate(network.skippable, start=1)]

    def variant(skips: str) -> Piece:
        return Piece(skips, partial(network.extract, skips), images[:3], takes_images=True)

    pieces, hooks = {_BASE_NET: variant("T" * count)}, []
    for key, name in (item for stage in stages for item in stage.items()):

        def note(_: object, inputs: tuple[torch.Tensor, ...], key: str = key, name: str = name) -> None:
            pieces[key] = Piece(key, partial(full.get_submodule, name), tuple(inputs[0].shape[1:]))

        hooks.append(full.get_submodule(name).register_forward_pre_hook(note))
    with torch.no_grad():
        full(torch.zeros(1, *images[:3]))
    for hook in hooks:
        hook.remove()
    # The two ends come first, so that they calibrate the table and mixed variants check it.
    first, *mixed, last = ("".join(skips) for skips in product("FT", repeat=count))
    examples = {
        skips: [
            _BASE_NET,
            *(key for stage, letter in zip(stages, skips, strict=True) if letter == "F" for key in stage),
        ]
        for skips in [first, last, *random.Random(0).sample(mixed, min(len(mixed), _MOST_EXAMPLES - 2))]
    }
    wholes = {skips: variant(skips) for skips in examples}
    return Catalogue(space=f"adaptive-depth:{model}", images=images, pieces=pieces, examples=examples, wholes=wholes)
