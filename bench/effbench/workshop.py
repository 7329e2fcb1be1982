"""The part of a run that needs torch: trains candidates and exports their variants."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from importlib.metadata import version

from torch import OutOfMemoryError, nn
from torch.nn.functional import interpolate

from effbench import atomic, choosing, graph
from effbench.candidates import Task
from effbench.errors import InputError
from effbench.folder import Slot
from effbench.materials import Materials
from effbench.progress import Progress
from effbench.records import Failure, FileRecord, TrainingRecord
from effbench.suites import Candidate
from effbench_devices.toml_files import convert
from effbench_devices.worker.lock import machine_lock
from effbench_methods import registry
from effbench_methods.errors import MethodError, VariantError
from effbench_methods.export import CALIBRATION_IMAGES, Exporter
from effbench_methods.interface import Method, Variant
from effbench_methods.plain import FileFormat
from effbench_methods.training.checkpoints import weights_digest
from effbench_methods.training.hardware import Hardware
from effbench_methods.training.loop import Trainer, seeded

_OUT_OF_MEMORY = "Memory ran out. Lower --resolution, or batch_size or max_images in a suite file."
_SPARE_BYTES = 20_000_000  # For records and reports.
_CHECKPOINT_COPIES = 4  # Weights and momentum, with the last epoch's still in place.


class Workshop:
    def __init__(self, task: Task, candidates: Sequence[Candidate], progress: Progress) -> None:
        """Checks the model, the options, the images and the disk, so that none of them fails after a training."""
        self._task, self._progress = task, progress
        self._sources: dict[tuple[str, str], Variant] = {}
        self._materials = Materials(task)
        needed_bytes = _SPARE_BYTES + sum(self._disk_bytes(candidate) for candidate in candidates)
        if needed_bytes > shutil.disk_usage(task.folder.path).free:
            raise InputError(f"The run needs {needed_bytes / 1e6:,.0f} MB in {task.folder.path}. Free some space.")
        self._materials.read_images(progress)

    def can_make(self, candidate: Candidate) -> bool:
        """Whether it has, or needs no, training images."""
        trains_nothing = candidate.method == "dense" and (self._task.weights or candidate.after)
        own = self._materials.has_images or trains_nothing or not getattr(_method(candidate), "needs_images", True)
        return bool(own) and (candidate.after is None or self.can_make(candidate.after))

    def make(self, candidate: Candidate) -> list[Failure]:
        """Write the candidate's files and records, and say which of them failed."""
        slot, method = self._task.training_slot(candidate), _method(candidate)
        if not self.can_make(candidate):
            self._progress.say(f"Leaving out {candidate.name}, which needs training images.")
            slot.write(TrainingRecord(choices=[], hardware="", history=[]))
            return []
        failures = []
        with self._computing() as give_way:
            try:
                network, trainer = self._fit(candidate, give_way)
            except VariantError as error:
                return [Failure(candidate.name, None, str(error))]
            except (MemoryError, OutOfMemoryError):
                return [Failure(candidate.name, None, _OUT_OF_MEMORY)]
        # A search times on the devices, which would wait for the lock.
        choices, facts = choosing.choose(self._task, candidate, method, network, trainer, self._progress)
        record = TrainingRecord(
            choices=choices,
            weights=weights_digest(network),
            precision=getattr(method, "precision", None),
            hardware=str(trainer.hardware),
            history=trainer.history,
            facts=facts,
        )
        slot.write(record)
        with self._computing() as give_way, self._progress.stage(f"Exporting {candidate.name}") as advance:
            for done, choice in enumerate(record.choices, start=1):
                failures += self._export(candidate, record, network, choice, trainer)
                advance(done, len(record.choices))
                give_way()
        return failures

    def _computing(self) -> AbstractContextManager[Callable[[], None]]:
        return machine_lock(False, lambda: self._progress.status("waiting for another effbench run"))

    def _fit(self, candidate: Candidate, give_way: Callable[[], None]) -> tuple[nn.Module, Trainer]:
        """Train the candidate, or load its finished training."""
        source = self._trained_source(candidate.after, candidate.choice, give_way) if candidate.after else None
        source = source or self._materials.network(candidate.recipe)
        with seeded(candidate.recipe.seed):
            network = _method(candidate).build(source)
        hardware = Hardware.best(candidate.recipe.bfloat16)
        with self._progress.stage(f"Training {candidate.name} ({hardware})") as advance:

            def on_step(done: int, total: int) -> None:
                advance(done, total)
                give_way()

            trainer = Trainer(
                batches=self._materials.batches(candidate.recipe, hardware.device),
                recipe=candidate.recipe,
                hardware=hardware,
                checkpoint=self._task.folder.path / "checkpoints" / f"{self._task.training_key(candidate)}.pt",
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

    def _export(
        self, candidate: Candidate, record: TrainingRecord, network: nn.Module, choice: str, trainer: Trainer
    ) -> list[Failure]:
        slots = self._task.file_slots(candidate, record, choice)
        missing = {form: slot for form, slot in slots.items() if not self._task.is_finished(slot)}
        if not missing:
            return []
        variant = _method(candidate).extract(network, choice, trainer)
        name = "-".join(filter(None, [candidate.name, choice]))
        origin = {"effbench": version("effbench"), "model": self._task.model}
        origin |= {"data": self._task.dataset.name} if self._task.dataset else {}
        origin |= {"method": candidate.chain, "variant": name}
        pixels = (
            trainer.batches.pixels if self._materials.has_images and not record.precision else self._materials.noise
        )
        spec, images = self._materials.spec, pixels(CALIBRATION_IMAGES)
        if variant.resolution:
            spec = replace(spec, height=variant.resolution[0], width=variant.resolution[1])
            images = interpolate(images, variant.resolution, mode="bilinear", antialias=True)
        exporter = Exporter(variant, spec, images, origin)
        failures = []
        for form, slot in missing.items():
            full_name = (
                name if form.precision == "float32" or name.endswith(form.precision) else f"{name}-{form.precision}"
            )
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
        spec = self._materials.spec
        census = graph.census(
            exporter.model(form), (1, spec.channels, *(variant.resolution or (spec.height, spec.width)))
        )
        record = FileRecord(
            variant=name,
            method=method,
            precision=form.precision,
            int8_scheme=form.int8_scheme,
            path=path,
            sha256=sha256,
            size_bytes=len(content),
            resolution=variant.resolution,
            macs=census.macs,
            params=census.params,
            sparsity_pct=census.sparsity_pct,
            note=variant.note,
            facts=dict(variant.facts),
        )
        slot.write(record)

    def _disk_bytes(self, candidate: Candidate) -> int:
        """Also builds the candidate once, on an untrained network, which shows whether its method can apply."""
        source = self._materials.network(candidate.recipe)
        trained = Variant(source.network)
        if candidate.after:
            parent = _method(candidate.after)
            if candidate.choice not in (offered := parent.choices(parent.build(trained))):
                raise InputError(f"{candidate.name}'s choice must be one of {candidate.after.name}'s: {offered}.")
        try:
            network = _method(candidate).build(trained if candidate.after else source)
        except MethodError as error:
            raise MethodError(f"{candidate.name} cannot be made. {error}") from error
        files = len(_method(candidate).choices(network)) * len(self._task.formats)
        return (files + _CHECKPOINT_COPIES) * sum(parameter.nbytes for parameter in network.parameters())


def _method(candidate: Candidate) -> Method:
    kind = registry.method_class(candidate.method)
    return convert(candidate.options, kind, InputError, f"the options of {candidate.name}")
