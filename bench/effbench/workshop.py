"""The part of a run that needs torch: trains candidates and exports their variants."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from importlib.metadata import version

import numpy as np
from torch import nn

from effbench import atomic, graph
from effbench.candidates import Task
from effbench.errors import InputError
from effbench.folder import Slot
from effbench.progress import Progress
from effbench.records import Failure, FileRecord, TrainingRecord
from effbench.suites import Candidate
from effbench_devices.toml_files import convert
from effbench_devices.worker.lock import machine_lock
from effbench_methods import backbones, registry
from effbench_methods.backbones.weights import load_pretrained
from effbench_methods.errors import MethodError, VariantError
from effbench_methods.export import CALIBRATION_IMAGES, Exporter
from effbench_methods.interface import Method, Variant
from effbench_methods.plain import FileFormat, ImageSpec
from effbench_methods.training.batches import Batches
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.loop import Trainer, seeded

_STATISTICS_IMAGES = 2000
_SPARE_BYTES = 20_000_000  # For records and reports.
_CHECKPOINT_COPIES = 4  # Weights and momentum, with the last epoch's still in place.


class Workshop:
    def __init__(self, task: Task, candidates: Sequence[Candidate], progress: Progress) -> None:
        """Checks the model, the options, the images and the disk, so that none of them fails after a training."""
        self._task, self._progress = task, progress
        self._sources: dict[tuple[str, str], Variant] = {}
        self._spec = self._image_spec(task.mean, task.std)
        needed_bytes = _SPARE_BYTES + sum(self._disk_bytes(candidate) for candidate in candidates)
        if needed_bytes > shutil.disk_usage(task.folder.path).free:
            raise InputError(f"The run needs {needed_bytes / 1e6:,.0f} MB in {task.folder.path}. Free some space.")
        with progress.stage(f"Reading {task.dataset.name}"):
            self._images, self._labels = task.dataset.training(task.shape)
            task.dataset.scored_images(task.shape)
        sample = self._images[:: max(1, len(self._images) // _STATISTICS_IMAGES)] / np.float64(255)
        mean, std = sample.mean(axis=(0, 1, 2)), np.maximum(sample.std(axis=(0, 1, 2)), 1 / 255)
        self._spec = self._image_spec(task.mean or mean.round(4).tolist(), task.std or std.round(4).tolist())

    def make(self, candidate: Candidate) -> list[Failure]:
        """Write the candidate's files and records, and say which of them failed."""
        failures = []
        with machine_lock(False, lambda: self._progress.status("waiting for another effbench run")) as give_way:
            try:
                network, trainer = self._fit(candidate, give_way)
            except VariantError as error:
                return [Failure(candidate.name, None, str(error))]
            choices = list(_method(candidate).choices(network))
            record = TrainingRecord(choices=choices, hardware=str(trainer.hardware), history=trainer.history)
            self._task.training_slot(candidate).write(record)
            with self._progress.stage(f"Exporting {candidate.name}") as advance:
                for done, choice in enumerate(choices, start=1):
                    failures += self._export(candidate, network, choice, trainer)
                    advance(done, len(choices))
                    give_way()
        return failures

    def _fit(self, candidate: Candidate, give_way: Callable[[], None]) -> tuple[nn.Module, Trainer]:
        """Train the candidate, or load its finished training."""
        source = self._trained_source(candidate.after, candidate.choice, give_way) if candidate.after else None
        source = source or self._starting_point(candidate)
        with seeded(candidate.recipe.seed):
            network = _method(candidate).build(source)
        hardware = Hardware.best(candidate.recipe.bfloat16)
        with self._progress.stage(f"Training {candidate.name} ({hardware})") as advance:

            def on_step(done: int, total: int) -> None:
                advance(done, total)
                give_way()

            trainer = Trainer(
                batches=Batches(self._images, self._labels, self._spec, candidate.recipe, hardware.device),
                recipe=candidate.recipe,
                hardware=hardware,
                checkpoint=self._task.folder.path / "checkpoints" / f"{self._task.training_slot(candidate).name}.pt",
                fine_tuning=source.trained,
                on_step=on_step,
            )
            _method(candidate).fit(network, trainer)
        return network, trainer

    def _trained_source(self, parent: Candidate, choice: str, give_way: Callable[[], None]) -> Variant:
        if (parent.name, choice) not in self._sources:
            network, trainer = self._fit(parent, give_way)
            self._sources[parent.name, choice] = _method(parent).extract(network, choice, trainer)
        return self._sources[parent.name, choice]

    def _starting_point(self, candidate: Candidate) -> Variant:
        task = self._task
        with seeded(candidate.recipe.seed):
            if task.weights:
                return Variant(load_pretrained(task.model, self._spec, task.weights.path))
            return Variant(backbones.create(task.model, self._spec), trained=False)

    def _export(self, candidate: Candidate, network: nn.Module, choice: str, trainer: Trainer) -> list[Failure]:
        slots = self._task.file_slots(candidate, choice)
        missing = {form: slot for form, slot in slots.items() if not self._task.is_finished(slot)}
        if not missing:
            return []
        variant = _method(candidate).extract(network, choice, trainer)
        name = "-".join(filter(None, [candidate.name, choice]))
        origin = {"effbench": version("effbench"), "model": self._task.model, "data": self._task.dataset.name}
        origin |= {"method": candidate.chain, "variant": name}
        exporter = Exporter(variant, self._spec, trainer.batches.pixels(CALIBRATION_IMAGES), origin)
        failures = []
        for form, slot in missing.items():
            full_name = name if form.precision == "float32" else f"{name}-{form.precision}"
            try:
                self._save(exporter, form, slot, full_name, candidate.chain, variant)
            except VariantError as error:
                failures.append(Failure(full_name, None, str(error)))
        return failures

    def _save(
        self, exporter: Exporter, form: FileFormat, slot: Slot[FileRecord], name: str, method: str, variant: Variant
    ) -> None:
        content = exporter.file(form)
        sha256 = hashlib.sha256(content).hexdigest()
        # With its content in its name, a file never replaces one that an earlier report describes.
        path = f"models/{name}.{sha256[:8]}.{form.container}"
        atomic.write(self._task.folder.path / path, content)
        census = graph.census(exporter.float_model, (1, self._spec.channels, self._spec.height, self._spec.width))
        record = FileRecord(
            variant=name,
            method=method,
            precision=form.precision,
            int8_scheme=form.int8_scheme,
            path=path,
            sha256=sha256,
            size_bytes=len(content),
            macs=census.macs,
            params=census.params,
            sparsity_pct=census.sparsity_pct,
            note=variant.note,
            facts=dict(variant.facts),
        )
        slot.write(record)

    def _disk_bytes(self, candidate: Candidate) -> int:
        """Also builds the candidate once, on an untrained network, which shows whether its method can apply."""
        if candidate.after:
            parent = _method(candidate.after)
            if candidate.choice not in (offered := parent.choices(parent.build(self._starting_point(candidate)))):
                raise InputError(f"{candidate.name}'s choice must be one of {candidate.after.name}'s: {offered}.")
        source = self._starting_point(candidate)
        try:
            network = _method(candidate).build(Variant(source.network, source.trained or bool(candidate.after)))
        except MethodError as error:
            raise MethodError(f"{candidate.name} cannot be made. {error}") from error
        files = len(_method(candidate).choices(network)) * len(self._task.formats)
        return (files + _CHECKPOINT_COPIES) * sum(parameter.nbytes for parameter in network.parameters())

    def _image_spec(self, mean: Sequence[float] | None, std: Sequence[float] | None) -> ImageSpec:
        height, width, channels = self._task.shape
        return ImageSpec(
            channels=channels,
            height=height,
            width=width,
            classes=self._task.dataset.classes,
            mean=tuple(mean or [0.0]),
            std=tuple(std or [1.0]),
        )


def _method(candidate: Candidate) -> Method:
    kind = registry.method_class(candidate.method)
    return convert(candidate.options, kind, InputError, f"the options of {candidate.name}")
