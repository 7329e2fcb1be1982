"""A space as the pieces that a cost table times."""

from functools import partial

import numpy as np

from effbench_methods.interface import Catalogue, Piece
from effbench_methods.once_for_all.layers import module_of
from effbench_methods.once_for_all.space import Space

_EXAMPLES = 40


def catalogue_of(space: Space) -> Catalogue:
    stems = {entry.block for entry in space.placed[0]}
    pieces = {
        key: Piece(repr(block), partial(module_of, block), (block.inputs, *size), block in stems, any_size=True)
        for key, block, size in space.catalogue
    }
    examples = {space.name_of(genes): space.keys(genes) for genes in space.spread(np.random.default_rng(0), _EXAMPLES)}
    return Catalogue(space=space.name, images=space.images, pieces=pieces, examples=examples)
