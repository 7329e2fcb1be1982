"""Which of a trained candidate's variants are made into files."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn

    from effbench.candidates import Task
    from effbench.progress import Progress
    from effbench.suites import Candidate
    from effbench_methods.interface import Method
    from effbench_methods.training.loop import Trainer


def inputs(task: Task, candidate: Candidate) -> object:
    """What the choices depend on, beside the training. Found without torch."""
    return None


def choose(
    task: Task, candidate: Candidate, method: Method, network: nn.Module, trainer: Trainer, progress: Progress
) -> tuple[list[str], dict[str, Any]]:
    """The choices, and facts about them for the report."""
    return list(method.choices(network)), {}
