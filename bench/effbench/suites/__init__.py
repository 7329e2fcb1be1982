"""Suites: which candidates a run makes, and at what effort."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from effbench.errors import InputError
from effbench_devices.device import Precision
from effbench_devices.toml_files import convert, read_toml
from effbench_methods import registry
from effbench_methods.plain import Recipe

Table = dict[str, Any]

REFERENCE = "dense"
EFFORTS: dict[str, Table] = {
    "smoke": {"epochs": 1, "max_images": 512, "batch_size": 64},
    "quick": {"epochs": 5},
    "standard": {"epochs": 50},
    "paper": {"epochs": 150},
}
_FOLDER = Path(__file__).parent
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Listed:
    name: str
    method: str
    after: str | None = None
    choice: str = ""
    precisions: tuple[Precision, ...] | None = None
    options: Table = field(default_factory=dict)
    training: Table = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Effort:
    training: Table = field(default_factory=dict)
    options: dict[str, Table] = field(default_factory=dict)  # By method or by candidate.
    candidates: tuple[_Listed, ...] | None = None  # In place of the suite's.


@dataclass(frozen=True, slots=True, kw_only=True)
class _SuiteFile:
    description: str = ""
    training: Table = field(default_factory=dict)
    options: dict[str, Table] = field(default_factory=dict)  # By method.
    candidates: tuple[_Listed, ...] = ()
    efforts: dict[str, _Effort] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Candidate:
    """One training, which gives one or more variants."""

    name: str
    method: str
    options: Table
    recipe: Recipe
    after: "Candidate | None" = None  # Starts from that one's variant, in place of --model and --weights.
    choice: str = ""  # Which of its variants.
    precisions: tuple[Precision, ...] | None = None  # None: all that suit the device.

    @property
    def chain(self) -> str:
        """Its method, behind those that it builds on."""
        return f"{self.after.chain}+{self.method}" if self.after and self.after.method != "dense" else self.method

    def for_devices(self, facts: Table) -> "Candidate":
        """An option whose value is "device" takes the fact of the same name."""
        options = self.options | {name: facts[name] for name in facts if self.options.get(name) == "device"}
        return replace(self, options=options, after=self.after and self.after.for_devices(facts))


@dataclass(frozen=True, slots=True)
class Suite:
    name: str
    candidates: list[Candidate]  # The reference comes first.


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def resolve(suite: str | Path, effort: str, overrides: Table) -> Suite:
    """Later settings win: the effort's defaults, the suite, its effort, a candidate, then `overrides`."""
    path = _FOLDER / f"{suite}.toml" if suite in names() else Path(suite)
    if path.suffix.lower() != ".toml":
        raise InputError(f"Unknown suite {str(suite)!r}. Choose from: {', '.join(names())}, or a TOML file.")
    file = read_toml(path, _SuiteFile, InputError)
    for name in (effort, *file.efforts):
        if name not in EFFORTS:
            raise InputError(f"Unknown effort {name!r}. Choose from: {', '.join(EFFORTS)}.")
    chosen = file.efforts.get(effort, _Effort())
    candidates: dict[str, Candidate] = {}
    for listed in (_Listed(name=REFERENCE, method="dense"), *(chosen.candidates or file.candidates)):
        if not _NAME.fullmatch(listed.name) or listed.name in candidates:
            raise InputError(
                f"In {path}, {listed.name!r} cannot name a candidate. Give each its own name, other than {REFERENCE}, "
                "of ASCII letters, digits, '.', '_' and '-'."
            )
        if listed.after is not None and listed.after not in candidates:
            raise InputError(f"In {path}, {listed.name} must come after one of: {', '.join(candidates)}.")
        registry.method_code(listed.method)
        training = EFFORTS[effort] | file.training | chosen.training | listed.training | overrides
        shared = file.options.get(listed.method, {}) | chosen.options.get(listed.method, {})
        candidates[listed.name] = Candidate(
            name=listed.name,
            method=listed.method,
            options=shared | listed.options | chosen.options.get(listed.name, {}),
            recipe=convert(training, Recipe, InputError, f"the training settings of {path.name}"),
            after=candidates.get(listed.after or ""),
            choice=listed.choice,
            precisions=listed.precisions,
        )
    methods = {candidate.method for candidate in candidates.values()}
    for name in (chosen.options.keys() - candidates.keys() - methods) | (file.options.keys() - methods):
        raise InputError(f"{path} has options for {name!r}, which none of its candidates is or uses.")
    return Suite(path.stem, list(candidates.values()))
