"""One training shared among the processes that torchrun has started."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from effbench_methods.training.batches import Batches, Epochs
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.objective import Objective
from effbench_methods.training.step import Passes

T = TypeVar("T")

_PATIENCE = timedelta(days=30)  # The others wait while the first rank measures. torchrun ends them if it dies.


@dataclass(frozen=True, slots=True)
class Team:
    rank: int
    size: int

    @classmethod
    @contextmanager
    def joined(cls) -> Iterator["Team"]:
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=_PATIENCE)
        yield cls(distributed.get_rank(), distributed.get_world_size())
        distributed.destroy_process_group()

    def shared(self, value: T) -> T:
        """The first rank's value, on every rank."""
        box = [value]
        distributed.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]

    def part_of(self, batches: Epochs) -> Epochs:
        """This rank's rows of every batch. The team takes the steps that one process would, at the same rates."""
        rows = slice(self.rank, None, self.size)
        if type(batches) is not Batches:
            return _Rows(batches, rows)
        part = copy(batches)
        part.share = rows  # Spares reading and augmenting the other ranks' images.
        return part

    def end_epoch(self, network: nn.Module, loss_sum: Tensor) -> None:
        """Leave all ranks with the mean loss and the first one's statistics, which the checkpoint holds."""
        distributed.all_reduce(loss_sum.div_(self.size))
        for buffer in filter(Tensor.is_floating_point, network.buffers()):
            distributed.broadcast(buffer, 0)


class TeamPasses(Passes):
    """Averages the gradients over the ranks."""

    def __init__(self, objective: Objective, hardware: Hardware, teacher: nn.Module | None) -> None:
        super().__init__(objective, hardware, teacher)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # torch 2.11 lacks the new name of broadcast_buffers.
            # Skipped blocks get no gradient. Masks are large buffers, which every rank works out alike.
            self._parallel = DistributedDataParallel(
                _NextTerm(objective.network), find_unused_parameters=True, broadcast_buffers=False
            )

    def next_term(self, terms: Iterator[Tensor]) -> Tensor | None:
        loss: Tensor | None = self._parallel(terms)
        return loss


class _NextTerm(nn.Module):
    """An objective calls its network as it likes, and DistributedDataParallel must see one call for each loss."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, terms: Iterator[Tensor]) -> Tensor | None:
        return next(terms, None)


@dataclass(frozen=True, slots=True)
class _Rows:
    batches: Epochs
    rows: slice

    def __len__(self) -> int:
        return len(self.batches)

    def epoch(self, index: int) -> Iterator[Any]:
        return (tuple(tensor[self.rows] for tensor in batch) for batch in self.batches.epoch(index))
