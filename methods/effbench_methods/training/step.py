"""One step's forward and backward passes, run directly or replayed as a CUDA graph."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache, partial

import torch
from torch import Tensor, nn

from effbench_methods.training.convolutions import detours_for
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.host import HostWatch
from effbench_methods.training.objective import Objective

STEPS_BEFORE_CAPTURE = 3


class Passes:
    def __init__(self, objective: Objective, hardware: Hardware, teacher: nn.Module | None = None) -> None:
        self._objective = objective
        self._hardware = hardware
        self._teacher = teacher
        self._convolutions = detours_for(objective.network) if hardware.device.type == "cpu" else nullcontext()

    def __call__(self, *batch: Tensor) -> Tensor:
        """Replace the network's gradients with this batch's, and return the summed loss."""
        images, labels, *originals = batch
        self._objective.network.zero_grad()
        if self._teacher is not None:
            teach = torch.no_grad()(self._teacher.__call__)
            self._objective.teacher_logits = cache(partial(teach, *originals or [images]))
        total = images.new_zeros(())
        terms = self._objective.losses(images, labels)
        while True:
            with self._hardware.autocast(), self._convolutions:
                loss = self.next_term(terms)
            if loss is None:
                return total
            loss.backward()
            total += loss.detach()

    def next_term(self, terms: Iterator[Tensor]) -> Tensor | None:
        return next(terms, None)


class GraphedPasses(Passes):
    """Small networks spend most of a GPU step on launching kernels; a graph launches them all at once."""

    def __init__(self, objective: Objective, hardware: Hardware, teacher: nn.Module | None = None) -> None:
        super().__init__(objective, hardware, teacher)
        self._calls = 0
        self._host = HostWatch()
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, *batch: Tensor) -> Tensor:
        self._calls += 1
        if self._host.took_part:
            return super().__call__(*batch)
        if self._calls <= STEPS_BEFORE_CAPTURE:
            # Libraries set themselves up on first use, which must happen before capture and off the default stream.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream), self._host.watching() if self._calls > 1 else nullcontext():
                loss = super().__call__(*batch)
            torch.cuda.current_stream().wait_stream(self._stream)
            return loss
        if self._calls == STEPS_BEFORE_CAPTURE + 1:
            self._batch = [tensor.clone() for tensor in batch]
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._loss = super().__call__(*self._batch)
        for captured, tensor in zip(self._batch, batch, strict=True):
            captured.copy_(tensor)
        self._graph.replay()
        return self._loss


def passes_for(objective: Objective, hardware: Hardware, teacher: nn.Module | None = None) -> Passes:
    graphed = hardware.device.type == "cuda" and objective.static
    return (GraphedPasses if graphed else Passes)(objective, hardware, teacher)
