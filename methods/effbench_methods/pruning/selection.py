"""Chooses which entries of a flat vector of scores to keep."""

import numpy as np
import torch
from torch import Tensor


def keep_largest(scores: Tensor, pruned_count: int) -> tuple[Tensor, Tensor]:
    """A mask with exactly `pruned_count` False entries, the earliest among equals; and the largest pruned score."""
    if pruned_count == 0:
        return torch.ones_like(scores, dtype=torch.bool), scores.new_zeros(())
    if scores.is_cpu:
        # NumPy selects and compares with vector instructions, several times faster than torch.
        threshold = torch.tensor(np.partition(scores.numpy(), pruned_count - 1)[pruned_count - 1])
        above = scores.numpy() > threshold.numpy()
        if len(above) - np.count_nonzero(above) == pruned_count:
            return torch.from_numpy(above), threshold
    ordered, order = scores.sort(stable=True)
    kept = torch.ones_like(scores, dtype=torch.bool).index_fill_(0, order[:pruned_count], False)
    return kept, ordered[pruned_count - 1]


def protect_two_of_four(scores: Tensor) -> Tensor:
    """Makes the two best of every four scores infinite, so that pruning half of all leaves the 2:4 pattern."""
    a, b, c, d = scores.view(-1, 4).T.contiguous()
    ab, ac, ad, bc, bd, cd = a > b, a > c, a > d, b > c, b > d, c > d
    contests = [(ab, ac, ad), (~ab, bc, bd), (~ac, ~bc, cd), (~ad, ~bd, ~cd)]
    wins_two = torch.stack([x & (y | z) | y & z for x, y, z in contests], dim=1)
    return scores.masked_fill(wins_two.flatten(), torch.inf)
