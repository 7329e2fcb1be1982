"""Three ways to train a supernet: progressive shrinking, the sandwich rule, and plain random sampling."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from effbench_methods.once_for_all.sorting import sort_channels
from effbench_methods.once_for_all.space import RESOLUTION, Genes, Space
from effbench_methods.once_for_all.supernet import Supernet
from effbench_methods.training.loop import Trainer
from effbench_methods.training.objective import Objective, divergence
from effbench_methods.training.resizing import resized

Schedule = Literal["shrinking", "sandwich", "random"]

# For each phase of progressive shrinking: the genes that take any value, and those that take one of their top two.
PHASES = {
    "full": ("r", ""),
    "kernel": ("rk", ""),
    "depth-1": ("rk", "d"),
    "depth-2": ("rkd", ""),
    "width-1": ("rkd", "ew"),
    "width-2": ("rkdew", ""),
}
_SUBNETS_PER_STEP = {"sandwich": 4, "random": 2}


@dataclass(frozen=True, slots=True)
class Phase:
    name: str
    epochs: int
    rate_share: float
    subnets: int  # In a step.

    def lowest(self, space: Space) -> Genes:
        """The lowest index that each gene may take."""
        free, pairs = PHASES.get(self.name, PHASES["width-2"])
        steps = [len(gene.values) if gene.letter in free else gene.letter in pairs for gene in space.genes]
        return np.maximum(space.largest - np.array(steps, np.int8), 0)


def plan(schedule: Schedule, shrinking: Sequence[Phase], trained: bool) -> list[Phase]:
    """The other schedules train as many subnets in all as shrinking would. A trained supernet gets its last phase."""
    phases = list(shrinking[-1:] if trained else shrinking)
    if schedule == "shrinking":
        return phases
    subnets, passes = _SUBNETS_PER_STEP[schedule], sum(phase.epochs * phase.subnets for phase in phases)
    return [Phase(schedule, -(-passes // subnets), phases[0].rate_share, subnets)]


def train(supernet: Supernet, phases: Sequence[Phase], trainer: Trainer) -> None:
    """Each phase has a new optimiser and its own checkpoint, so a run goes on from its last finished epoch."""
    space = supernet.space((trainer.batches.spec.height, trainer.batches.spec.width))
    total_steps = sum(phase.epochs for phase in phases) * len(trainer.batches)
    teacher, history = None, list[dict[str, float]]()
    for index, phase in enumerate(phases):
        # After a short first phase the full network is worse than its subnets will be, so a finished teacher is better.
        if teacher is None and not trainer.is_taught and phase.name in list(PHASES)[1:]:
            teacher = _frozen(supernet, trainer)
        if index and phase.name.startswith("width"):
            sort_channels(supernet, phases[index - 1].lowest(space))
        recipe = replace(
            trainer.recipe,
            epochs=phase.epochs,
            peak_rate=trainer.recipe.peak_rate * phase.rate_share,
            muon_rate=trainer.recipe.muon_rate * phase.rate_share,
            adam_rate=trainer.recipe.adam_rate * phase.rate_share,
        )

        def on_step(done: int, _: int, before: int = len(history) * len(trainer.batches)) -> None:
            trainer.on_step(before + done, total_steps)

        checkpoint = trainer.checkpoint.with_suffix(f".{phase.name}.pt")
        own = replace(
            trainer, recipe=recipe, checkpoint=checkpoint, fine_tuning=supernet.pretrained, on_step=on_step, history=[]
        )
        own.train(_Elastic(supernet, own, space, phase, teacher, seed=(recipe.seed, index)))
        history += [epoch | {"phase": index} for epoch in own.history]
    trainer.history = history


def _frozen(supernet: Supernet, trainer: Trainer) -> nn.Module:
    """The full network as it is now, without dropout. Batch statistics let it teach at every resolution."""
    teacher = trainer.hardware.placed(deepcopy(supernet)).eval()
    for module in teacher.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train()
    return teacher


class _Elastic(Objective):
    """A step sums the gradients of several subnets, at one resolution."""

    static = False

    def __init__(
        self,
        supernet: Supernet,
        trainer: Trainer,
        space: Space,
        phase: Phase,
        teacher: nn.Module | None,
        seed: tuple[int, int],
    ) -> None:
        super().__init__(supernet, trainer.recipe)
        self._supernet, self._space, self._phase, self._teacher, self._seed = supernet, space, phase, teacher, seed
        self._lowest = phase.lowest(space)

    def before_step(self, step: int, total_steps: int) -> None:
        self._subnets = self._space.sample(
            np.random.default_rng([*self._seed, step]), self._phase.subnets, self._lowest
        )

    def losses(self, images: Tensor, labels: Tensor) -> Iterator[Tensor]:
        images = resized(images, self._space.size(self._subnets[0, RESOLUTION]))
        return (self._sandwich if self._phase.name == "sandwich" else self._sampled)(images, labels)

    def _sampled(self, images: Tensor, labels: Tensor) -> Iterator[Tensor]:
        """L = sum over subnets of CE(subnet, labels) + KL(teacher || subnet)."""
        with torch.no_grad():
            taught = None if self._teacher is None else self._teacher(images)
        for genes in self._subnets:
            logits = self._supernet.run(images, genes)
            yield self.cross_entropy(logits, labels) + (0 if taught is None else divergence(taught, logits, 1))

    def _sandwich(self, images: Tensor, labels: Tensor) -> Iterator[Tensor]:
        """L = CE(largest, labels) + sum over the smallest and two others of KL(largest || subnet) (Yu et al., 2020)."""
        taught = self._supernet.run(images, self._space.largest)
        yield self.cross_entropy(taught, labels)
        for genes in (self._lowest, *self._subnets[2:]):
            yield divergence(taught, self._supernet.run(images, genes), 1)
