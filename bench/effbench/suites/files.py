"""The form of a suite's TOML file."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

import msgspec

from effbench.arguments import listed
from effbench.errors import InputError
from effbench.records import Published
from effbench.starting import NO_WEIGHTS
from effbench_devices.device import Precision
from effbench_devices.toml_files import read_toml

Table = dict[str, Any]

_FOLDER = Path(__file__).parent
_PATHS = ("data", "weights", "classes", "out")


@dataclass(frozen=True, kw_only=True)
class Step:
    """A method with its settings, to be applied to some network."""

    name: str
    method: str
    precisions: tuple[Precision, ...] | None = None
    options: Table = field(default_factory=dict)
    training: Table = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Listed(Step):
    after: str | None = None
    choice: str = ""
    optional: bool = False


@dataclass(frozen=True, kw_only=True)
class ListedStage:
    parents: Literal["reference", "each-method", "finalists"]
    candidates: tuple[Step, ...]
    keep: int = 3
    screen: bool = False
    share: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Settings:
    training: Table = field(default_factory=dict)
    reference: Table = field(default_factory=dict)  # Training settings of the reference alone.
    options: dict[str, Table] = field(default_factory=dict)  # By method or by candidate.
    candidates: tuple[Listed, ...] | None = None
    stages: tuple[ListedStage, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options of `bench run` that a file may set. Those that run code or reach a machine are not among them."""

    data: str | None = None
    model: str | None = None
    weights: str | None = None
    mean: float | list[float] | None = None
    std: float | list[float] | None = None
    resolution: int | list[int] | None = None
    classes: str | None = None
    effort: str | None = None
    epochs: int | None = None
    seed: int | None = None
    repeats: int | None = None
    time_budget: str | None = None
    out: str | None = None
    device: str | list[str] | None = None
    meter: str | None = None
    batch: int | list[int] | None = None
    threads: int | list[int] | None = None
    fps: float | list[float] | None = None
    min_calls: int | None = None


@dataclass(frozen=True, kw_only=True)
class SuiteFile(Settings, RunOptions):
    description: str = ""
    extends: str | None = None
    efforts: dict[str, Settings] = field(default_factory=dict)
    published: tuple[Published, ...] = ()


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def locate(suite: str | Path) -> Path:
    path = _FOLDER / f"{suite}.toml" if suite in names() else Path(suite)
    if path.suffix.lower() != ".toml":
        raise InputError(f"Unknown suite {str(suite)!r}. Choose from: {', '.join(names())}, or a TOML file.")
    return path


def read(path: Path) -> SuiteFile:
    def extended(table: Table) -> Table:
        if (base := table.get("extends")) is None:
            return table
        if base not in names():
            raise InputError(f"{path} extends {base!r}, which is not one of: {', '.join(names())}.")
        return merged(extended(msgspec.toml.decode(locate(base).read_bytes())), table)

    return read_toml(path, SuiteFile, InputError, extended)


def run_options(file: SuiteFile, path: Path) -> Table:
    options = {field.name: value for field in fields(RunOptions) if (value := getattr(file, field.name)) is not None}
    # Suite files are passed around, and opening one must be as safe as opening a spreadsheet.
    risky = {
        "model": ":" in (file.model or ""),
        "meter": (file.meter or "").startswith("command"),
        "device": any(name.lower().endswith(".toml") for name in listed(file.device)),
    }
    for name in filter(risky.get, risky):
        raise InputError(f"In {path}, that {name} can run code, which a suite file may not. Give it as --{name}.")
    for name in _PATHS if path.parent != _FOLDER else ():
        # A name such as cifar10 stays one, unless there is such a file beside the suite.
        is_name = name == "data" or (name == "weights" and options.get(name, "").lower() == NO_WEIGHTS)
        if name in options and (not is_name or (path.parent / options[name]).exists()):
            options[name] = path.parent / options[name]
    return options


def merged(*tables: Table) -> Table:
    """Later values win. Tables within them are merged too."""
    result: Table = {}
    for key, value in (item for table in tables for item in table.items()):
        is_nested = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if is_nested else value
    return result
