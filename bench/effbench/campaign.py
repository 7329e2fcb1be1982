"""Takes a suite from its plan to its measured files: the listed candidates, the stages, then the repeats."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from effbench.budget import Budget
from effbench.candidates import CandidateFile
from effbench.errors import InputError
from effbench.folder import Slot
from effbench.making import Maker, orphaned
from effbench.planning import Plan, Work
from effbench.progress import Progress
from effbench.records import AllowanceRecord, FileRecord, Manifest, Sheet
from effbench.stages import Stager
from effbench.suites import REFERENCE, Candidate, Suite
from effbench.survey import Place, Survey

_PARENTS = {"reference": "the reference", "each-method": "a method's best", "finalists": "a finalist"}


class Campaign:
    def __init__(
        self,
        suite: Suite,
        title: str,
        maker: Maker,
        survey: Survey,
        progress: Progress,
        budget: Budget | None,
        repeats: int,
    ) -> None:
        self._suite, self._title, self._budget, self._repeats = suite, title, budget, repeats
        self._maker, self._task, self._survey, self._progress = maker, maker.task, survey, progress
        self._made: dict[str, Candidate] = {}
        self._notes: list[str] = []

    def plan(self, timed: bool) -> Plan:
        """Checks all that can be checked before a training."""
        maker, candidates = self._maker, self._suite.candidates
        unfinished = maker.unfinished(candidates)
        counts = {c.name: (c in unfinished) + self._repeats_left(c) for c in candidates}
        work, reasons = maker.forecast([c for c in candidates if counts[c.name]], timed=False)
        maker.left_out |= reasons
        # A suite may lose its baselines for want of training images, but not its reference or all else.
        has_stages = self._suite.stages and self._task.has_images
        is_empty = not has_stages and all(c.name in maker.left_out for c in candidates[1:] or candidates)
        if REFERENCE in maker.left_out or is_empty:
            name = REFERENCE if REFERENCE in maker.left_out else candidates[1].name
            remedy = "" if self._task.has_images else " Give --data that has a train split."
            raise InputError(f"This suite cannot run, for want of {name}. {maker.left_out[name]}{remedy}")
        with self._progress.stage("Rehearsing a few steps of each training") if timed else nullcontext():
            if timed:  # Only now, since it can take a minute that a refusal should not wait for.
                possible = {each.name for each in work}
                work, reasons = maker.forecast([c for c in candidates if c.name in possible], timed=True)
                maker.left_out |= reasons
            work = [_repeated(each, counts[each.name]) for each in work]
            if work or not self._task.folder.has_run:
                work += [_repeated(each, self._repeats) for each in self._stage_forecasts(timed)]
        maker.require_space(work)
        dataset = self._task.dataset
        return Plan(
            title=self._title,
            work=work,
            finished=[c.name for c in candidates if not counts[c.name] and c.name not in maker.left_out],
            notes=[f"Left out: {name}. {reason}" for name, reason in maker.left_out.items()],
            image_bytes=dataset.undecoded_bytes(self._task.shape) if dataset else 0,
            budget_s=self._budget.total_s * self._repeats if self._budget else None,
        )

    def run(self) -> Manifest:
        suite, maker = self._suite, self._maker
        if unfinished := self._unfinished_listed():
            is_long = maker.rehearsal.is_long(unfinished * self._repeats + [s for g in suite.stages for s in g.steps])
            plan = self.plan(timed=is_long)
            if is_long:
                self._progress.say(str(plan))
            maker.remember_left_out(unfinished)
            maker.workshop.prepare()
        start = self._task.start
        self._notes += [*start.notes, *(start.dataset.notes if start.dataset else ())]  # Some need the images read.
        for note in self._notes[len(start.notes) :]:
            self._progress.say(note)
        if reused := [c.name for c in suite.candidates if maker.files(c)]:
            self._progress.say(f"Reusing the files of {', '.join(reused)}.")
        shares = [1.0, *(stage.share for stage in suite.stages)]
        self._make(suite.candidates, 1 / sum(shares))
        stager = Stager(maker, self._survey, self._progress)
        for index, stage in enumerate(suite.stages, start=1):
            candidates, notes = stager.candidates(stage, list(self._made.values()))
            self._notes += notes
            self._make(candidates, stage.share / sum(shares[index:]), on_parents=True)
        repeats = self._make_repeats()
        sheets = [self._with_repeats(*item, repeats) for item in self._survey.measure(self._files()).items()]
        if shortened := [
            f"{c.name} {c.recipe.epoch_share:.0%}" for c in self.candidates if c.recipe.epoch_share < 0.995
        ]:
            self._notes.append(f"Each epoch drew only part of the images: {', '.join(shortened)}.")
        self._notes += self._survey.switching_notes(self.candidates)
        trainings = {name: self._task.training_slot(candidate) for name, candidate in self._made.items()}
        return Manifest(
            title=self._title,
            sheets=sheets,
            trainings={name: slot.name for name, slot in trainings.items() if slot.read()},
            failures=maker.failures + self._survey.failures,
            notes=self._notes + [f"{name} was left out. {reason}" for name, reason in maker.left_out.items()],
            published=suite.published,
        )

    @property
    def candidates(self) -> list[Candidate]:
        """As they were trained, with those of the stages."""
        return list(self._made.values())

    def _unfinished_listed(self) -> list[Candidate]:
        """Under a budget, a run that has begun has been checked, and its candidates have other epochs by now."""
        if self._budget and self._allowance_slot(self._suite.candidates[0]).read():
            self._maker.unfinished(self._suite.candidates)  # Finds those that were left out.
            return []
        unfinished = self._maker.unfinished(self._suite.candidates)
        return [c for c in self._suite.candidates if c in unfinished or self._repeats_left(c)]

    def _repeats_left(self, candidate: Candidate) -> int:
        if candidate.name in self._maker.left_out:
            return 0
        repeats = (candidate.reseeded(offset) for offset in range(1, self._repeats))
        return sum(not (self._task.has_checkpoint(each) or self._task.files(each)) for each in repeats)

    def _files(self) -> list[CandidateFile]:
        return [file for candidate in self._made.values() for file in self._maker.files(candidate)]

    def _stage_forecasts(self, timed: bool) -> list[Work]:
        """At most: as if each stage trained all that it may, on networks as large as the reference."""
        reference, work = self._suite.candidates[0], []
        for stage in self._suite.stages:
            possible, _ = self._maker.forecast([step.on(reference, "", reference) for step in stage.steps], timed=timed)
            count = min(stage.keep, len(possible)) if stage.parents == "reference" else stage.keep
            work += [
                replace(each, name=f"{each.name}, on {_PARENTS[stage.parents]}") for each in (possible * count)[:count]
            ]
        return work

    def _make(self, candidates: Sequence[Candidate], share: float, on_parents: bool = False) -> None:
        """`share` is of what is left of the time budget."""
        candidates = [candidate for candidate in candidates if candidate.name not in self._maker.left_out]
        if self._budget:
            self._make_in_time(candidates, self._budget, share, on_parents)
        else:
            self._maker.make(candidates)
            self._made |= {candidate.name: candidate for candidate in candidates}

    def _make_in_time(self, candidates: list[Candidate], budget: Budget, share: float, on_parents: bool) -> None:
        maker, deadline_s = self._maker, None
        queue: list[Work] = []
        for index, listed in enumerate(candidates):
            if reason := orphaned(listed, maker.left_out):
                maker.left_out[listed.name] = reason
                continue
            after, teacher = (other and self._made[other.name] for other in (listed.after, listed.teacher))
            candidate, work = replace(listed, after=after, teacher=teacher), None
            slot = self._allowance_slot(candidate)
            if allowance := slot.read():
                budget.resume_from(allowance.spent_s)
            else:
                if not queue:
                    queue, reasons = maker.forecast(candidates[index:], timed=True, on_parents=on_parents)
                    maker.left_out |= reasons
                if candidate.name in maker.left_out:
                    continue
                queue = queue[[each.name for each in queue].index(candidate.name) :]
                deadline_s, work = deadline_s or budget.deadline_s(share), queue[0]
                images = maker.rehearsal.training_images
                allowance = slot.write(
                    budget.allow(queue, deadline_s, candidate.recipe, images, candidate.name == REFERENCE)
                )
            if allowance.epochs is None:
                maker.left_out[candidate.name] = "The time budget had no room for it."
                continue
            candidate = self._made[candidate.name] = candidate.trained(
                epochs=allowance.epochs, epoch_share=allowance.epoch_share
            )
            started_s = time.monotonic()
            maker.make([candidate])
            training = self._task.training_slot(candidate).read()
            training_s = training.time_s if training else 0
            budget.resume_from(allowance.spent_s + training_s)
            if work:
                self._survey.measure(self._files())  # At once, so that the time left is known.
                # Synthesis and searches say nothing of what later candidates' files will take.
                if training and not (training.precision or self._task.search_inputs(candidate)):
                    budget.learn(work, time.monotonic() - started_s - training_s)

    def _allowance_slot(self, candidate: Candidate) -> Slot[AllowanceRecord]:
        assert self._budget
        inputs = {
            "training": self._task.training_key(candidate),
            "suite": self._suite,
            "budget_s": self._budget.total_s,
        }
        return self._task.folder.slot(AllowanceRecord, **inputs)

    def _make_repeats(self) -> list[list[CandidateFile]]:
        """The same variants from other random starts. A search is not repeated, or they would be other variants."""
        originals = []
        for candidate in self._made.values():
            if training := self._task.training_slot(candidate).read():
                is_searched = self._task.search_inputs(candidate) is not None
                originals.append(replace(candidate, choices=tuple(training.choices)) if is_searched else candidate)
        repeats = []
        for offset in range(1, self._repeats):
            candidates = [candidate.reseeded(offset) for candidate in originals]
            self._maker.make(candidates, is_repeat=True)
            repeats.append([file for candidate in candidates for file in self._maker.files(candidate)])
        return repeats

    def _with_repeats(self, place: Place, sheet: Sheet, repeats: list[list[CandidateFile]]) -> Sheet:
        if not repeats:
            return sheet
        scores = [self._survey.score(files, place.station) for files in repeats]
        entries = []
        for entry in sheet.entries:
            variant = self._task.folder.record(FileRecord, entry.file).variant
            entries.append(replace(entry, repeats=tuple(own[variant] for own in scores if variant in own)))
        return replace(sheet, entries=entries)


def _repeated(work: Work, repeats: int) -> Work:
    return replace(
        work, training_s=repeats * work.training_s, other_s=repeats * work.other_s, disk_bytes=repeats * work.disk_bytes
    )
