"""An input with which to learn a network's structure by running it."""

import torch
from torch import Tensor, nn

from effbench_methods.backbones import SMALL_SIDE


def example_image(network: nn.Module) -> Tensor:
    """One image of noise, the same every time, of the shape that `backbones.sized` noted."""
    channels = next((layer.in_channels for layer in network.modules() if isinstance(layer, nn.Conv2d)), 3)
    shape = getattr(network, "image_shape", (channels, SMALL_SIDE, SMALL_SIDE))
    return torch.randn(1, *shape, generator=torch.Generator().manual_seed(0))
