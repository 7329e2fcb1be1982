"""Suites: which candidates a run makes, and at what effort."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import get_args

from effbench import keys
from effbench.errors import InputError
from effbench.records import Published
from effbench.remembering import remembered
from effbench.suites import files, grid
from effbench.suites.files import Listed, ListedStage, Settings, Step, Table
from effbench_devices.device import NAME, Precision
from effbench_devices.toml_files import convert
from effbench_methods import registry
from effbench_methods.plain import Recipe

REFERENCE = "dense"
EFFORTS: dict[str, Table] = {
    "smoke": {"epochs": 1, "max_images": 512, "batch_size": 64},
    "quick": {"epochs": 5},
    "standard": {"epochs": 50},
    "paper": {"epochs": 150},
}
_PRECISION_ENDINGS = tuple(f"-{precision}" for precision in get_args(Precision))
_MAX_NAME_CHARACTERS = 150  # With a choice, a precision and a digest, it must still name a file.


@dataclass(frozen=True, slots=True, kw_only=True)
class Candidate:
    """One training, which gives one or more variants."""

    name: str
    method: str
    options: Table
    recipe: Recipe
    after: "Candidate | None" = None  # Starts from that one's variant, in place of --model and --weights.
    choice: str = ""  # Which of its variants.
    teacher: "Candidate | None" = None
    precisions: tuple[Precision, ...] | None = None  # None: all that suit the device.
    optional: bool = False  # Left out, not refused, where its method cannot apply.
    choices: tuple[str, ...] | None = None  # Of its own variants. None leaves them to the method.

    @property
    def chain(self) -> str:
        """Its technique, behind those that it builds on. Imports the methods."""
        if self.after is None:
            return self.method
        if not getattr(registry.method_class(self.method), "is_technique", True):
            return self.after.chain
        return self.method if self.after.chain == "dense" else f"{self.after.chain}+{self.method}"

    @property
    def needs(self) -> list["Candidate"]:
        """The trainings that must be finished before its own."""
        return [other for other in (self.after, self.teacher) if other]

    def variant(self, choice: str) -> str:
        return "-".join(filter(None, [self.name, choice]))

    def on(self, parent: "Candidate | None", choice: str, reference: "Candidate | None") -> "Candidate":
        """Starting from that variant, and taught by the reference if its recipe asks for a teacher."""
        return replace(self, after=parent, choice=choice, teacher=reference if self.recipe.teacher_share else None)

    def trained(self, **settings: float | None) -> "Candidate":
        return replace(self, recipe=replace(self.recipe, **settings))  # type: ignore[arg-type]

    def reseeded(self, offset: int) -> "Candidate":
        """From another random start, as are those that it builds on."""
        return replace(
            self.trained(seed=(self.recipe.seed + offset) % 2**31),
            after=self.after and self.after.reseeded(offset),
            teacher=self.teacher and self.teacher.reseeded(offset),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Stage:
    """Candidates whose parents are chosen from what has been measured so far."""

    parents: str
    steps: list[Candidate]  # Without a parent yet.
    keep: int  # The most candidates that are trained.
    screen: bool  # Each is timed untrained first, and trained only if it can reach the front.
    share: float  # Of a time budget, where the suite's listed candidates have 1.


@dataclass(frozen=True, slots=True)
class Suite:
    name: str
    candidates: list[Candidate]  # The reference comes first.
    stages: list[Stage]
    published: list[Published]


def run_options(suite: str | Path) -> Table:
    """The options of `bench run` that the suite sets."""
    path = files.locate(suite)
    return files.run_options(files.read(path), path)


def resolve(
    suite: str | Path, effort: str, overrides: Table, *, usual: Table | None = None, facts: Table | None = None
) -> Suite:
    """Later settings win: `usual`, the effort's defaults, the suite, its effort, a candidate, then `overrides`.

    An option whose value is "device" takes the one of the same name in `facts`.
    """
    path = files.locate(suite)
    file = files.read(path)
    for name in (effort, *file.efforts):
        if name not in EFFORTS:
            raise InputError(f"Unknown effort {name!r}. Choose from: {', '.join(EFFORTS)}.")
    chosen = file.efforts.get(effort, Settings())
    resolver = _Resolver(path, (file, chosen), (usual or {}) | EFFORTS[effort], overrides, facts or {})
    reference = Listed(name=REFERENCE, method="dense", training=file.reference | chosen.reference)
    listing = (reference, *((file.candidates or ()) if chosen.candidates is None else chosen.candidates))
    stages = (file.stages or ()) if chosen.stages is None else chosen.stages
    steps = [*listing, *(step for stage in stages for step in stage.candidates)]
    known = {name for step in steps for name in (step.name, step.method)}
    for name in sorted(chosen.options.keys() - known) + sorted(file.options.keys() - known):
        raise InputError(
            f"{path} has options for {name!r}, which none of its candidates is or uses. "
            f"Their names and methods are: {', '.join(sorted(known))}."
        )
    for step in steps:
        if not NAME.fullmatch(step.name) or sum(step.name == other.name for other in steps) > 1:
            raise InputError(
                f"In {path}, {step.name!r} cannot name a candidate. Give each its own name, other than {REFERENCE}, "
                "of ASCII letters, digits, '.', '_' and '-'."
            )
        if step.name.endswith(_PRECISION_ENDINGS):
            raise InputError(f"In {path}, {step.name!r} ends as the name of another candidate's file may. Rename it.")
    return Suite(path.stem, resolver.candidates(listing), list(map(resolver.stage, stages)), list(file.published))


def _plural_options(method: str) -> set[str]:
    """Kept in the cache, since importing a method imports torch, which a repeated run never needs."""
    code = keys.code_digest(registry.method_code(method), Path(grid.__file__))
    return remembered(set[str], [method, code], lambda: grid.plural_fields(registry.method_class(method)))


@dataclass(frozen=True, slots=True)
class _Resolver:
    path: Path
    layers: tuple[Settings, Settings]  # The file's, and its effort's.
    defaults: Table
    overrides: Table
    facts: Table

    def candidates(self, listing: tuple[Listed, ...]) -> list[Candidate]:
        families: dict[str | None, list[tuple[Table, Candidate | None]]] = {None: [({}, None)]}
        found: list[Candidate] = []
        for listed in listing:
            if listed.after not in families:
                names = ", ".join(filter(None, families))
                raise InputError(f"In {self.path}, {listed.name} must come after one of: {names}.")
            family = families[listed.name] = []
            shared = {key for layer in self.layers for key in layer.training} - listed.training.keys()
            for own, bare in self._expanded(listed):
                for inherited, parent in families[listed.after]:
                    # Where the whole suite has a grid, a chain keeps to one point of it.
                    if any(own[key] != inherited[key] for key in own.keys() & inherited.keys() & shared):
                        continue
                    point = {
                        key if key not in own or key in shared else f"{listed.after}.{key}": value
                        for key, value in inherited.items()
                    } | own
                    candidate = replace(
                        bare.on(parent, listed.choice, found[0] if found else None),
                        name=listed.name + grid.label(point) if found else REFERENCE,
                        optional=listed.optional,
                    )
                    family.append((point, candidate))
                    found.append(candidate)
                    if len(found) > grid.MAX_CANDIDATES or len(candidate.name) > _MAX_NAME_CHARACTERS:
                        raise InputError(f"{self.path} makes too large a grid. Give it fewer and shorter lists.")
        return found

    def stage(self, stage: ListedStage) -> Stage:
        if not (stage.keep >= 1 and 0 < stage.share < 1e6):
            raise InputError(f"In {self.path}, a stage's keep must be 1 or more, and its share above 0.")
        steps = [
            replace(bare, name=step.name + grid.label(point), optional=True)
            for step in stage.candidates
            for point, bare in self._expanded(step)
        ]
        return Stage(parents=stage.parents, steps=steps, keep=stage.keep, screen=stage.screen, share=stage.share)

    def _expanded(self, step: Step) -> Iterator[tuple[Table, Candidate]]:
        """Each point of the step's grid, and its candidate."""
        registry.method_code(step.method)
        file, effort = self.layers
        training = self.defaults | file.training | effort.training | step.training | self.overrides
        by_name = [layer.options.get(step.name, {}) for layer in self.layers if step.name != step.method]
        options = files.merged(*(layer.options.get(step.method, {}) for layer in self.layers), step.options, *by_name)
        options |= {name: fact for name, fact in self.facts.items() if options.get(name) == "device"}
        training_axes = grid.axes(training, partial(grid.plural_fields, Recipe))
        option_axes = grid.axes(options, partial(_plural_options, step.method))
        for point in grid.points(training_axes | option_axes):
            settings = training | {key: point[key] for key in training_axes}
            yield (
                point,
                Candidate(
                    name=step.name,
                    method=step.method,
                    options=options | {key: point[key] for key in option_axes},
                    recipe=convert(settings, Recipe, InputError, f"the training settings of {self.path.name}"),
                    precisions=step.precisions,
                ),
            )
