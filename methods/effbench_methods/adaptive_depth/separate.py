"""The paper's baseline: an ordinary network at each depth, each trained by itself."""

from collections.abc import Iterator, Sequence

from torch import Tensor, nn

from effbench_methods.adaptive_depth.network import AdaptiveNetwork
from effbench_methods.training.objective import Objective


class SeparateNetworks(nn.ModuleDict):
    def __init__(self, adaptive: AdaptiveNetwork, variants: Sequence[str]) -> None:
        super().__init__({skips: adaptive.extract(skips) for skips in variants})


class SeparateTraining(Objective):
    """The networks see the same batches, and share no weight."""

    def losses(self, images: Tensor, labels: Tensor) -> Iterator[Tensor]:
        for network in self.network.children():
            yield self.cross_entropy(network(images), labels)
