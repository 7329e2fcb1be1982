"""Decides a stage's candidates from what has been measured so far."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

from effbench import keys, shortlist
from effbench.formats import formats_of
from effbench.making import Maker
from effbench.point_cache import read_points
from effbench.progress import Progress
from effbench.records import StageRecord
from effbench.shortlist import Known, Prospect
from effbench.suites import Candidate, Stage
from effbench.survey import Place, Survey
from effbench_devices.errors import DeviceError
from effbench_devices.files import HashedFile
from effbench_devices.measuring import Timing, time_files
from effbench_methods.errors import MethodError, VariantError

Measured = dict[Place, list[Known]]


class Stager:
    def __init__(self, maker: Maker, survey: Survey, progress: Progress) -> None:
        self._maker, self._survey, self._progress = maker, survey, progress
        self._lost_timings = False

    def candidates(self, stage: Stage, earlier: Sequence[Candidate]) -> tuple[list[Candidate], list[str]]:
        """With notes on those that were passed over. Timings vary, so the decision is stored for a resumed run."""
        task = self._maker.task
        files = [file for candidate in earlier for file in self._maker.files(candidate)]
        networks = {f.candidate.variant(f.choice): (f.candidate, f.choice) for f in files if not f.form.is_learned}

        def on(parent: str, step: Candidate) -> Candidate:
            after, choice = networks[parent]
            name = step.name if after is earlier[0] and stage.parents != "finalists" else f"{parent}-{step.name}"
            return replace(step.on(after, choice, earlier[0]), name=name)

        slot = task.folder.slot(
            StageRecord,
            stage=stage,
            files=[file.slot.name for file in files],
            devices=[station.identity for station in task.stations],
            conditions=task.conditions,
            code=keys.code_digest(Path(__file__), Path(shortlist.__file__)),
        )
        steps = {step.name: step for step in stage.steps}
        if (record := slot.read()) is None:
            measured = self._measured(earlier)
            pairs = list(product(self._parents(stage, measured, earlier[0].name), steps))
            proposals = [on(parent, steps[step]) for parent, step in pairs]
            passed_over = self._pass_over(stage, proposals, measured)
            chosen = [
                pair for pair, candidate in zip(pairs, proposals, strict=True) if candidate.name not in passed_over
            ]
            notes = [f"{name} was not trained. {reason}" for name, reason in passed_over.items() if reason]
            record = StageRecord(chosen=chosen, notes=notes)
            if not (self._survey.failures or self._lost_timings):  # Else the next run may know better.
                slot.write(record)
        return [on(parent, steps[step]) for parent, step in record.chosen], record.notes

    def _measured(self, earlier: Sequence[Candidate]) -> Measured:
        files = {file.slot.name: file for candidate in earlier for file in self._maker.files(candidate)}
        measured = {}
        for place, sheet in self._survey.measure(list(files.values())).items():
            points = read_points(self._maker.task.folder, sheet, {})
            own = (files[entry.file] for entry in sheet.entries)
            measured[place] = [
                Known(
                    network=file.candidate.variant(file.choice),
                    method=point.file.method,
                    precision=point.file.precision,
                    speedup=point.speedup,
                    val_top1_pct=point.val_top1_pct or 0.0,
                )
                for file, point in zip(own, points, strict=True)
                if not file.form.is_learned
            ]
        return measured

    def _parents(self, stage: Stage, measured: Measured, reference: str) -> list[str]:
        if stage.parents == "reference":
            return [reference]
        return (shortlist.champions if stage.parents == "each-method" else shortlist.finalists)(list(measured.values()))

    def _pass_over(self, stage: Stage, proposals: list[Candidate], measured: Measured) -> dict[str, str | None]:
        """The proposals that will not be trained, with the reason where a reader needs one."""
        reasons: dict[str, str | None] = {}
        for index, candidate in enumerate(proposals):  # One at a time, since each loads its parent.
            if stage.screen or index - len(reasons) < stage.keep:
                reasons |= self._maker.forecast([candidate], timed=False, on_parents=True)[1]
        possible = [candidate for candidate in proposals if candidate.name not in reasons]
        if not stage.screen:
            return reasons | {candidate.name: None for candidate in possible[stage.keep :]}
        hopeful: dict[str, Prospect] = {}
        for name, prospects in self._time_untrained(possible, measured).items():
            doubts = {place: shortlist.why_hopeless(prospect, measured[place]) for place, prospect in prospects.items()}
            if place := next((place for place, doubt in doubts.items() if doubt is None), None):
                hopeful[name] = prospects[place]
            else:
                reasons[name] = f"Timed untrained, {next(iter(doubts.values()), 'it did not run')}."
        kept = shortlist.spread(hopeful, stage.keep)
        return reasons | {name: "Others of about its speed were." for name in hopeful if name not in kept}

    def _time_untrained(self, proposals: list[Candidate], measured: Measured) -> dict[str, dict[Place, Prospect]]:
        prospects: dict[str, dict[Place, Prospect]] = {candidate.name: {} for candidate in proposals}
        if not proposals:
            return prospects
        with tempfile.TemporaryDirectory() as scratch, self._progress.stage("Timing untrained candidates") as advance:
            sketches: dict[Place, list[tuple[str, Known, HashedFile]]] = {place: [] for place in measured}
            for done, candidate in enumerate(proposals, start=1):
                with suppress(MethodError, VariantError):
                    for place, parent, file in self._sketches(candidate, measured, Path(scratch)):
                        sketches[place].append((candidate.name, parent, file))
                advance(done, len(proposals) + 1)
            for place, own in sketches.items():
                files = [self._survey.reference(place.station), *(file for _, _, file in own)]
                timings = {}
                with suppress(DeviceError):
                    timings = dict(time_files(place.station, files, place.condition))
                for index, (name, parent, _) in enumerate(own, start=1):
                    if isinstance(timing := timings.get(index), Timing):
                        prospects[name][place] = Prospect(parent, timing.speedup)
                    else:
                        self._lost_timings = True
        return prospects

    def _sketches(
        self, candidate: Candidate, measured: Measured, scratch: Path
    ) -> Iterator[tuple[Place, Known, HashedFile]]:
        assert candidate.after
        content, network = cache(self._maker.workshop.sketch(candidate)), candidate.after.variant(candidate.choice)
        for index, (place, files) in enumerate(measured.items()):
            if own := [file for file in files if file.network == network]:
                parent = max(own, key=lambda file: file.speedup.value)
                form = next(form for form in formats_of(place.station) if form.precision == parent.precision)
                path = scratch / f"{candidate.name}-{index}.{form.container}"
                path.write_bytes(content(form))
                yield place, parent, HashedFile.read(path, precision=form.precision)
