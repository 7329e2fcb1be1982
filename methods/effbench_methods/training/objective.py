"""What a method hands to the training loop: a step's losses, and hooks around the step."""

from collections.abc import Callable, Iterator

from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from effbench_methods.plain import Recipe
from effbench_methods.training.optimisers import default_optimisers

_TEACHER_TEMPERATURE = 4.0


def divergence(teacher: Tensor, student: Tensor, temperature: float) -> Tensor:
    """T^2 * batch mean of KL(softmax(teacher / T) || softmax(student / T)). The teacher gets no gradient."""
    log_p = functional.log_softmax(teacher.detach().float() / temperature, dim=1)
    log_q = functional.log_softmax(student.float() / temperature, dim=1)
    return temperature**2 * functional.kl_div(log_q, log_p, reduction="batchmean", log_target=True)


class Objective:
    """Cross-entropy on the labels. Methods override what they need.

    On a GPU, `losses` is captured once as a CUDA graph and replayed. Set `static` to False if it does not run the same
    operators on the same tensors at every step. The hooks always run as ordinary Python.
    """

    static = True
    teacher_logits: Callable[[], Tensor] | None = None  # For the current batch, where the training has a teacher.

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self.network = network
        self.recipe = recipe

    def optimisers(self) -> list[Optimizer]:
        """Each starts at its peak rate, which the loop scales by the schedule."""
        return default_optimisers(self.network, self.recipe)

    def losses(self, images: Tensor, labels: Tensor) -> Iterator[Tensor]:
        """The terms of one step. Each is back-propagated before the next is computed, which frees its activations."""
        yield self.cross_entropy(self.network(images), labels)

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """With a teacher, its softened outputs take `teacher_share` of the loss, and the place of label smoothing."""
        if self.teacher_logits is None:
            return functional.cross_entropy(logits, labels, label_smoothing=self.recipe.label_smoothing)
        taught = divergence(self.teacher_logits(), logits, _TEACHER_TEMPERATURE)
        return functional.cross_entropy(logits, labels).lerp(taught, self.recipe.teacher_share)

    def before_step(self, step: int, total_steps: int) -> None:
        """Runs before the forward pass."""

    def before_update(self) -> None:
        """Runs between the backward pass and the optimiser's step."""

    def end_epoch(self) -> dict[str, float]:
        """Figures to keep in the training history."""
        return {}
