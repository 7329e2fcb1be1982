"""Turns a variant into files and their records."""

import hashlib
from dataclasses import replace
from importlib.metadata import version

from effbench import atomic, graph
from effbench.candidates import CandidateFile
from effbench.fitting import Fitted
from effbench.materials import Materials
from effbench.records import FileRecord
from effbench.starting import Start
from effbench.suites import Candidate
from effbench_methods.export import CALIBRATION_IMAGES, Exporter
from effbench_methods.plain import FileFormat
from effbench_methods.training.resizing import resized


def origin_of(candidate: Candidate, variant: str, start: Start) -> dict[str, str]:
    origin = {"effbench": version("effbench"), "model": start.model}
    origin |= {"data": start.dataset.name, **start.dataset.provenance} if start.dataset else {}
    return origin | {"method": candidate.chain, "variant": variant}


class Export:
    """Every format of one variant, from one trace."""

    def __init__(self, candidate: Candidate, choice: str, fitted: Fitted, start: Start, materials: Materials) -> None:
        self.variant, self._name = fitted.variant(choice), candidate.variant(choice)
        height, width = self.variant.resolution or start.shape[:2]
        self._spec = replace(materials.spec, height=height, width=width)
        origin = origin_of(candidate, self._name, start)
        own_integers = getattr(fitted.method, "precision", None)
        pixels = fitted.trainer.batches.pixels if materials.has_images and not own_integers else materials.noise
        self.exporter = Exporter(self.variant, self._spec, resized(pixels(CALIBRATION_IMAGES), (height, width)), origin)
        self._census: graph.Census | None = None

    def name(self, form: FileFormat) -> str:
        is_named = form.precision == "float32" or self._name.endswith(form.precision)
        return self._name if is_named else f"{self._name}-{form.precision}"

    def save(self, file: CandidateFile) -> None:
        form, spec = file.form, self._spec
        content = self.exporter.file(form)
        sha256 = hashlib.sha256(content).hexdigest()
        # With its content in its name, a file never replaces one that an earlier report describes.
        path = f"models/{self.name(form)}.{sha256[:8]}.{form.container}"
        atomic.write(file.slot.folder.path / path, content)
        if self._census is None:
            self._census = graph.census(self.exporter.model(form), (1, spec.channels, spec.height, spec.width))
        record = FileRecord(
            variant=self.name(form),
            method=file.candidate.chain,
            precision=form.precision,
            int8_scheme=form.int8_scheme,
            path=path,
            sha256=sha256,
            size_bytes=len(content),
            resolution=self.variant.resolution,
            macs=self._census.macs,
            params=self._census.params,
            sparsity_pct=self._census.sparsity_pct,
            note=self.variant.note,
            facts=dict(self.variant.facts),
        )
        file.slot.write(record)
