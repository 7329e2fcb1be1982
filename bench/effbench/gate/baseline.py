"""The file that a team commits: for each kind of machine, every variant's ratios to the reference."""

import base64
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any

import msgspec

from effbench import atomic
from effbench.errors import InputError
from effbench.records import Hits
from effbench_devices.station import Condition, Station
from effbench_devices.statistics import Estimate

FORMAT_VERSION = 1
HOW_TO_RECORD = "Record it here with --save-baseline in place of --baseline, and commit the file."

_LIMIT_BYTES = 50_000_000
_Positive = Annotated[float, msgspec.Meta(ge=1e-9, le=1e9)]
Ratio = tuple[_Positive, _Positive, _Positive]  # The estimate, then the ends of its interval.


@dataclass(frozen=True, slots=True, kw_only=True)
class Key:
    """All that a ratio depends on besides the files. A machine's name and speed are no part of it."""

    processor: str
    processor_features: str  # Clouds give one name to several generations.
    power_mode: str | None
    runtime: str
    runtime_options: dict[str, Any]
    batch: int
    threads: int
    fps: float | None

    @classmethod
    def of(cls, station: Station, condition: Condition) -> "Key":
        return cls(
            processor=station.hardware,
            processor_features=station.machine["features_id"],
            power_mode=station.machine["board"]["power_mode"],
            runtime=station.runtime_name,
            runtime_options=station.runtime.options,
            batch=condition.batch,
            threads=condition.threads,
            fps=condition.fps,
        )

    def differences(self, stored: "Key") -> list[str]:
        pairs = {part.name: (getattr(self, part.name), getattr(stored, part.name)) for part in fields(self)}
        return [
            f"{name.replace('_', ' ')} is {here} here and {there} in the baseline"
            for name, (here, there) in pairs.items()
            if here != there
        ]


@dataclass(frozen=True, slots=True, kw_only=True)
class Stored:
    """One variant."""

    speedup: Ratio
    reference_ms: _Positive  # No limit is on it. It tells whether the machine is as it was.
    energy_ratio: Ratio | None = None
    images: str | None = None  # A digest of the images in `hits`, with their labels.
    hits: Hits | None = None

    def __post_init__(self) -> None:
        for value, low, high in filter(None, [self.speedup, self.energy_ratio]):
            if not low <= value <= high:
                raise ValueError("a ratio lies outside its interval")
        if self.hits and not 0 <= 8 * len(base64.b64decode(self.hits.bits)) - self.hits.count < 8:
            raise ValueError("the hits do not match their count")


@dataclass(frozen=True, slots=True, kw_only=True)
class Reference:
    """Trained again, it keeps these and its speed."""

    precision: str
    macs: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    key: Key
    reference: Reference
    meter: str | None = None  # What the energies cover.
    variants: dict[str, Stored]


@dataclass(slots=True)
class Baseline:
    format_version: int = FORMAT_VERSION
    entries: list[Entry] = field(default_factory=list)

    def find(self, key: Key, reference: Reference) -> Entry | str:
        """The entry to compare with, or else why there is none."""
        if not self.entries:
            return f"There is no baseline yet. {HOW_TO_RECORD}"
        nearest = min(self.entries, key=lambda entry: len(key.differences(entry.key)))
        if differences := key.differences(nearest.key):
            return f"The baseline has no entry for this set-up: {'; '.join(differences)}. {HOW_TO_RECORD}"
        if nearest.reference != reference:
            return f"The run's reference is another network or input size than the baseline's. {HOW_TO_RECORD}"
        return nearest

    def put(self, entry: Entry) -> None:
        """In the place of the entry with that key, so that the others' lines stay as they are."""
        self.entries = list({repr(each.key): each for each in (*self.entries, entry)}.values())


class _Header(msgspec.Struct):
    format_version: int
    entries: msgspec.Raw = msgspec.Raw()


def read(path: Path) -> Baseline:
    """Empty if there is no such file yet."""
    if not path.exists():
        return Baseline()
    problem = f"{path} is not an effbench baseline"
    if not path.is_file() or path.stat().st_size > _LIMIT_BYTES:
        raise InputError(f"{problem}. Name another file.")
    try:
        header = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_Header)
        if header.format_version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {header.format_version}, and this effbench reads up to {FORMAT_VERSION}. "
                "Upgrade effbench."
            )
        return Baseline(entries=msgspec.json.decode(header.entries, type=list[Entry]))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{problem}, or is damaged ({error}). Restore it, or name another file.") from error


def write(path: Path, baseline: Baseline) -> None:
    atomic.write(path, msgspec.json.format(msgspec.json.encode(baseline)) + b"\n")


def rounded(estimate: Estimate) -> Ratio:
    value, low, high = (float(f"{part:.5g}") for part in (estimate.value, estimate.low, estimate.high))
    return value, low, high
