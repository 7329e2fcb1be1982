"""Tries candidates on noise: whether their methods can apply, and how long they will take."""

import statistics
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from effbench.candidates import Task
from effbench.errors import InputError
from effbench.fitting import Lesson, explaining_memory, method_of
from effbench.formats import suits
from effbench.materials import Materials
from effbench.planning import Work
from effbench.suites import Candidate
from effbench_devices.worker.lock import machine_lock
from effbench_methods.errors import MethodError, VariantError
from effbench_methods.plain import Recipe
from effbench_methods.training.batches import Batches
from effbench_methods.training.step import STEPS_BEFORE_CAPTURE

_LEAST_STEPS, _MOST_STEPS, _ENOUGH_S = 3, 10, 0.3
_STEADY_STEP_S = 1.0  # What the first steps spend on setting up hardly shows in a longer one.
_CHECKPOINT_COPIES = 4  # Weights and momentum, with the last epoch's still in place.
_LONG_RUN_S = 300
_PASSES_IN_A_STEP = 3  # A backward pass costs two forward ones.
_USUAL_IMAGES = 10_000  # For methods that make their own.
_EXPORT_S, _EXPORT_S_PER_MB = 0.1, 0.05
_EXPORT_IMAGES = 2000  # The forward passes with which a variant's statistics and ranges are found.
_USUAL_SCORES = 60  # Of a search that does not state its cost.
_TABLE_S = 15
_TIMING_S, _TIMED_CALLS, _METERING_S = 0.6, 60, 1.5


class _EnoughError(Exception):
    pass


def _unsteady_steps() -> int:
    """Beside the first. A GPU has its speed only once it replays a graph."""
    return STEPS_BEFORE_CAPTURE if torch.cuda.is_initialized() else 0


class Rehearsal:
    def __init__(self, task: Task, ranks: int) -> None:
        self._task, self._materials, self._ranks = task, Materials(task.start), ranks
        counts = task.dataset.counts if task.dataset else {}
        self.training_images, self._validation_images = counts.get("train", 0), counts.get("validation", 0)
        self._scored_images = len(task.dataset.scored_labels) if task.dataset else 0

    def lesson(self, candidate: Candidate) -> Lesson:
        """With the starting network in the place of any that is still to be trained."""
        start = self._materials.network(candidate.recipe)
        return Lesson(
            method=method_of(candidate),
            recipe=candidate.recipe,
            source=replace(start, trained=True) if candidate.after else start,
            teacher=start.network if candidate.teacher else None,
            checkpoint=Path(),
        )

    def lacks_images(self, candidate: Candidate) -> bool:
        trains_nothing = candidate.method == "dense" and (self._task.start.trained or candidate.after)
        needs_images = not trains_nothing and getattr(method_of(candidate), "needs_images", True)
        return bool(needs_images and not self._task.has_images) or any(map(self.lacks_images, candidate.needs))

    def lacks_device(self, candidate: Candidate) -> bool:
        formats = self._task.formats_for(candidate, getattr(method_of(candidate), "precision", None))
        return bool(formats) and not any(suits(form, station) for form in formats for station in self._task.stations)

    def check_choice(self, candidate: Candidate) -> None:
        """What a search will find is not known yet, so any name passes there."""
        if (after := candidate.after) and not (candidate.choice and self._task.search_inputs(after)):
            lesson = self.lesson(after)
            if candidate.choice not in (offered := lesson.method.choices(lesson.build())):
                raise InputError(f"{candidate.name}'s choice must be one of {after.name}'s: {offered}.")

    def is_long(self, candidates: list[Candidate]) -> bool:
        """A first guess, which spares a short run the rehearsal."""
        images = self.training_images or _USUAL_IMAGES
        seen = sum(c.recipe.epochs * min(images, c.recipe.max_images or images) for c in candidates)
        return _PASSES_IN_A_STEP * seen * self._image_s > _LONG_RUN_S

    def work(self, candidate: Candidate, lesson: Lesson, timed: bool) -> Work:
        """Raises MethodError if the method cannot apply. Unless `timed`, only the files and the disk are forecast."""
        try:
            network = lesson.build()
        except MethodError as error:
            raise MethodError(f"{candidate.name} cannot be made. {error}") from error
        variants = len(candidate.choices or lesson.method.choices(network))
        files = variants * len(self._task.formats_for(candidate, getattr(lesson.method, "precision", None)))
        size_bytes = sum(parameter.nbytes for parameter in network.parameters())
        training_s = other_s = 0.0
        if timed:
            with machine_lock(False):
                training_s, other_s = self._training_s(lesson)
                if self._task.search_inputs(candidate):
                    image_s = self._forward_s(network)  # A supernet has little in common with the starting network.
                    other_s += self._search_s(lesson, network, image_s)
                else:
                    image_s = self._image_s
                other_s += self._other_s(variants, files, size_bytes, image_s)
        return Work(
            name=candidate.name,
            epochs=candidate.recipe.epochs if training_s or not timed else 0,
            needs=tuple(other.name for other in candidate.needs),
            files=files,
            training_s=training_s,
            other_s=other_s,
            disk_bytes=(files + _CHECKPOINT_COPIES) * size_bytes,
        )

    def _training_s(self, lesson: Lesson) -> tuple[float, float]:
        """The time that grows with the epochs, and the time that does not, such as that of synthesising images."""
        started_s = time.perf_counter()
        stamps_s, steps = self._first_steps(lesson, _MOST_STEPS)
        if not stamps_s:
            return 0.0, time.perf_counter() - started_s
        steady_s = stamps_s[min(_unsteady_steps(), max(0, len(stamps_s) - 2)) :]
        step_s = statistics.median([after - before for before, after in pairwise(steady_s)] or [0])
        doubled = replace(lesson, recipe=replace(lesson.recipe, epochs=2 * lesson.recipe.epochs))
        growing = min(steps, max(0, self._first_steps(doubled, 1)[1] - steps))
        return growing * step_s, (steps - growing) * step_s + max(0, stamps_s[0] - started_s - step_s)

    def _first_steps(self, lesson: Lesson, most: int) -> tuple[list[float], int]:
        """When each of them ended, and how many there would have been."""
        stamps_s: list[float] = []
        steps = 0

        def on_step(done: int, total: int) -> None:
            nonlocal steps
            steps = total
            if torch.cuda.is_initialized():  # A step only queues its work.
                torch.cuda.synchronize()
            stamps_s.append(time.perf_counter())
            steady_s = stamps_s[_unsteady_steps() :]
            enough_s = _ENOUGH_S if len(steady_s) >= _LEAST_STEPS else _STEADY_STEP_S
            if len(stamps_s) == most or (steady_s and steady_s[-1] - steady_s[0] > enough_s):
                raise _EnoughError

        noise = partial(self._noise, counting=most == 1)
        # A failure is left for the real training to report, beside the results of the others.
        with tempfile.TemporaryDirectory() as scratch, suppress(_EnoughError, VariantError), explaining_memory():
            replace(lesson, checkpoint=Path(scratch, "rehearsal.pt")).fit(noise, on_step=on_step)
        return stamps_s, steps

    def _search_s(self, lesson: Lesson, network: torch.nn.Module, image_s: float) -> float:
        if torch.cuda.is_initialized():  # The search scores where the training runs.
            image_s = self._forward_s(network, "cuda")
        search_passes = getattr(lesson.method, "search_passes", lambda _, validation: _USUAL_SCORES * validation)
        passes: float = search_passes(self.training_images, self._validation_images)
        return passes * image_s + len(self._task.stations) * len(self._task.conditions) * _TABLE_S

    def _other_s(self, variants: int, files: int, size_bytes: int, image_s: float) -> float:
        task = self._task
        export_s = files * (_EXPORT_S + _EXPORT_S_PER_MB * size_bytes / 1e6)
        export_s += variants * min(_EXPORT_IMAGES, self.training_images) * image_s
        measuring_s = sum(
            self._scored_images * image_s
            + sum(
                max(_TIMING_S, _TIMED_CALLS * condition.batch * image_s) + _METERING_S * bool(station.meter)
                for condition in task.conditions
            )
            for station in task.stations
        )
        return export_s + files * measuring_s

    @cached_property
    def _image_s(self) -> float:
        return self._forward_s(self._materials.network(Recipe(epochs=0)).network)

    def _forward_s(self, network: torch.nn.Module, device: str = "cpu") -> float:
        """For one image."""
        shape = self._task.shape
        count = max(2, min(64, 200_000 // (shape.height * shape.width)))
        network.to(device).eval()
        images, times_s = self._materials.noise(count).to(device, memory_format=torch.channels_last), []
        for _ in range(3):
            started_s = time.perf_counter()
            with torch.no_grad():
                network(images).cpu()  # The copy waits for a GPU.
            times_s.append(time.perf_counter() - started_s)
        return min(times_s) / count

    def _noise(self, recipe: Recipe, device: torch.device, counting: bool) -> Batches:
        """Where the steps are only being counted, two images are a rank's batch."""
        spec, real = self._materials.spec, min(self.training_images, recipe.max_images or self.training_images)
        count = 2 * self._ranks if counting else max(2, min(real, _MOST_STEPS * recipe.batch_size))
        generator = np.random.default_rng(0)
        image = generator.integers(256, size=(1, spec.height, spec.width, spec.channels), dtype=np.uint8)
        labels = generator.integers(len(spec.classes), size=count)

        class AsLongAsTheData(Batches):
            share = slice(None, None, self._ranks)

            def __len__(self) -> int:
                return max(1, real // recipe.batch_size)

        return AsLongAsTheData(image + labels.astype(np.uint8).reshape(-1, 1, 1, 1), labels, spec, recipe, device)
