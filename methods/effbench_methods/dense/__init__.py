"""The ordinary network, which is the reference of every run."""

from copy import deepcopy
from dataclasses import dataclass

from torch import nn

from effbench_methods.interface import Variant
from effbench_methods.training.batches import NoImages
from effbench_methods.training.loop import Trainer
from effbench_methods.training.norms import reestimate_norms
from effbench_methods.training.objective import Objective


@dataclass(frozen=True)
class Dense:
    """Trains on the labels. Weights that are already trained for them stay untouched."""

    def build(self, source: Variant) -> nn.Module:
        return deepcopy(source.network)

    def fit(self, network: nn.Module, trainer: Trainer) -> None:
        if _trains(trainer):
            trainer.train(Objective(network, trainer.recipe))

    def choices(self, network: nn.Module) -> list[str]:
        return [""]

    def extract(self, network: nn.Module, choice: str, trainer: Trainer) -> Variant:
        plain = deepcopy(network).eval()
        # A supernet's statistics are mixed over its subnets, and fit none of them.
        mixed = getattr(network, "shares_norms", False) and not isinstance(trainer.batches, NoImages)
        if _trains(trainer) or mixed:
            # Running averages lag behind a short training, which would flatter every variant beside the reference.
            reestimate_norms(plain, trainer)
        return Variant(plain)


def _trains(trainer: Trainer) -> bool:
    return trainer.recipe.tune_reference or not trainer.fine_tuning
