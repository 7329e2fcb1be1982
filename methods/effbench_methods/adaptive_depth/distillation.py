"""Skip-aware self-distillation: the super-net learns the labels, and the base-net learns the super-net."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from torch import Tensor

from effbench_methods.adaptive_depth.network import AdaptiveNetwork
from effbench_methods.plain import Recipe
from effbench_methods.training.objective import Objective, divergence

TOP_CLASSES = 500


def logit_divergence(teacher: Tensor, student: Tensor, temperature: float) -> Tensor:
    """The divergence over the classes that the teacher ranks highest for each image."""
    top = teacher.detach().topk(min(TOP_CLASSES, teacher.shape[1]), dim=1)
    return divergence(top.values, student.gather(1, top.indices), temperature)


class SelfDistillation(Objective):
    """L = alpha * CE(super-net, labels) + (1 - alpha) * (KL on the logits + KL on each chosen stage's features)."""

    def __init__(
        self, network: AdaptiveNetwork, recipe: Recipe, alpha: float, temperature: float, feature_stages: Sequence[int]
    ) -> None:
        super().__init__(network, recipe)
        self._alpha = alpha
        self._temperature = temperature
        self._stage_count = len(network.stages)
        self._distilled = {
            network.switches[stage.blocks[-1]]: -1 if stage.channels_last else 1
            for number, stage in enumerate(network.stages, start=1)
            if number in feature_stages
        }

    def losses(self, images: Tensor, labels: Tensor) -> Iterator[Tensor]:
        super_logits, super_features = self._run(images, "F")
        yield self._alpha * self.cross_entropy(super_logits, labels)

        base_logits, base_features = self._run(images, "T")
        distillation = logit_divergence(super_logits, base_logits, self._temperature)
        for teacher, student in zip(super_features, base_features, strict=True):
            distillation = distillation + divergence(teacher, student, self._temperature)
        yield (1 - self._alpha) * distillation

    def _run(self, images: Tensor, letter: str) -> tuple[Tensor, list[Tensor]]:
        features: list[Tensor] = []

        def pool(last_block: Any, _: object, output: Tensor) -> None:
            features.append(output.movedim(self._distilled[last_block], 1).unsqueeze(-1).flatten(2).mean(2))

        with ExitStack() as hooks:
            for last_block in self._distilled:
                hooks.enter_context(last_block.register_forward_hook(pool))
            return self.network(images, letter * self._stage_count), features
