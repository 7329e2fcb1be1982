"""Further training for a finished variant, which wins back accuracy at no cost in time."""

from copy import deepcopy
from dataclasses import dataclass

from torch import nn

from effbench_methods.errors import MethodError
from effbench_methods.interface import Variant
from effbench_methods.training.loop import Trainer
from effbench_methods.training.norms import reestimate_norms
from effbench_methods.training.objective import Objective


@dataclass(frozen=True)
class Polish:
    """Learns from the labels and, by the recipe's `teacher_share`, from the reference."""

    is_technique = False

    def build(self, source: Variant) -> nn.Module:
        if not source.trained:
            raise MethodError("Polishing needs a trained network. Set after to another candidate.")
        if source.masks:
            raise MethodError("Polishing would fill in the pruned weights. Give the pruning more epochs instead.")
        return deepcopy(source.network)

    def fit(self, network: nn.Module, trainer: Trainer) -> None:
        trainer.train(Objective(network, trainer.recipe))

    def choices(self, network: nn.Module) -> list[str]:
        return [""]

    def extract(self, network: nn.Module, choice: str, trainer: Trainer) -> Variant:
        plain = deepcopy(network).eval()
        reestimate_norms(plain, trainer)
        return Variant(plain)
