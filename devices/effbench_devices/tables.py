"""Cost tables: what each block of a family of networks costs on one device. Blocks are known only by their keys."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec

from effbench_devices.errors import DeviceError
from effbench_devices.station import Condition

FORMAT_VERSION = 1
RELEASED_DEVICE = "note10"
_LIMIT_BYTES = 20_000_000

Positive = Annotated[float, msgspec.Meta(gt=0, le=1e12)]


@dataclass(frozen=True, slots=True)
class Check:
    """A whole network that had no part in the table that predicted it."""

    name: str
    predicted: Positive
    measured: Positive

    @property
    def error(self) -> float:
        return abs(self.predicted / self.measured - 1)


@dataclass(frozen=True, slots=True, kw_only=True)
class Costs:
    """One quantity. A network costs `offset` plus the sum over its blocks."""

    blocks: dict[str, Positive]
    offset: Annotated[float, msgspec.Meta(ge=0, le=1e12)] = 0.0
    checks: list[Check] = field(default_factory=list)

    def predict(self, keys: Iterable[str]) -> float:
        return self.offset + sum(self.blocks[key] for key in keys)

    @property
    def margin(self) -> float | None:
        """The relative error that 95% of the checks stay within."""
        errors = sorted(check.error for check in self.checks)
        return errors[math.ceil(0.95 * len(errors)) - 1] if errors else None


@dataclass(frozen=True, slots=True, kw_only=True)
class CostTable:
    format_version: int = FORMAT_VERSION
    space: str | None  # None where the files do not say.
    images: tuple[int, int, int, int] | None = None  # Channels, height, width and classes.
    device: str
    hardware: str | None = None
    runtime: str | None = None
    power_mode: str | None = None
    condition: Condition = Condition()  # noqa: RUF009 (immutable)
    latency_ms: Costs  # Of a call.
    energy_mj: Costs | None = None  # For each image, idle power included.
    meter: str | None = None
    meter_problem: str | None = None
    variants: dict[str, list[str]] = field(default_factory=dict)  # Their keys, where there are few enough to list.

    def __post_init__(self) -> None:
        if self.energy_mj and self.energy_mj.blocks.keys() != self.latency_ms.blocks.keys():
            raise ValueError("latency_ms and energy_mj list different blocks")

    @property
    def json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"

    @property
    def rows(self) -> list[dict[str, object]]:
        """One for each block, and one for what every call costs."""
        latency, energy = self.latency_ms, self.energy_mj
        costs = [(key, cost, energy and energy.blocks[key]) for key, cost in latency.blocks.items()]
        setting: dict[str, object] = {"space": self.space, "device": self.device, "batch": self.condition.batch}
        setting |= {"threads": self.condition.threads, "fps": self.condition.fps}
        return [
            {"block": key, "latency_ms": latency_ms, "energy_mj": energy_mj, **setting}
            for key, latency_ms, energy_mj in [("call", latency.offset, energy and energy.offset), *costs]
        ]


class _Versioned(msgspec.Struct):
    format_version: int


class _Timed(msgspec.Struct):
    mean: Positive


def read(path: Path) -> CostTable:
    """One of effbench's, or a folder of the released YAML tables."""
    if not path.exists():
        raise DeviceError(f"The table {path} does not exist. Make one with bench table.")
    if path.is_dir():
        return _released(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        raise DeviceError(f"{path} holds one resolution only. Name its folder, with the tables of all five.")
    try:
        content = _text(path)
        if (version := msgspec.json.decode(content, type=_Versioned).format_version) > FORMAT_VERSION:
            raise DeviceError(
                f"{path} has format version {version}, and this effbench reads up to {FORMAT_VERSION}. "
                "Upgrade effbench."
            )
        return msgspec.json.decode(content, type=CostTable)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DeviceError(f"{path} is damaged, or is not the JSON that bench table writes ({error}).") from error


def _released(folder: Path) -> CostTable:
    paths = sorted(path for path in folder.iterdir() if path.name.lower().endswith("_lookup_table.yaml"))
    if not (paths := [path for path in paths if not path.name.startswith(".")]):
        raise DeviceError(f"{folder} holds no *_lookup_table.yaml. Name their folder, or a file from bench table.")
    blocks: dict[str, float] = {}
    for path in paths:
        try:
            entries = msgspec.yaml.decode(_text(path), type=dict[str, _Timed], strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise DeviceError(f"{path} is damaged, or does not give a mean for each layer ({error}).") from error
        blocks |= {f"{path.name.partition('_')[0]}/{key}": entry.mean for key, entry in entries.items()}
    problem = "The released tables have no energy."
    return CostTable(space=None, device=RELEASED_DEVICE, latency_ms=Costs(blocks=blocks), meter_problem=problem)


def _text(path: Path) -> str:
    if path.stat().st_size > _LIMIT_BYTES:
        raise DeviceError(f"{path} is larger than {_LIMIT_BYTES:,} bytes, which no cost table is.")
    return path.read_text(encoding="utf-8-sig")
