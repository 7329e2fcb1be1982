"""Devices as data: the built-in ones, the user's list, and device files."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from effbench_devices.errors import DeviceError
from effbench_devices.folders import devices_folder
from effbench_devices.toml_files import read_toml
from effbench_devices.worker.meters import MeterError, check_spec
from effbench_devices.worker.runtimes import GPU_PROVIDERS

Precision = Literal["float32", "float16", "int8"]

_BUILTIN = Path(__file__).parent / "builtin"
BUILTIN_NAMES = ("cpu", "cuda", "jetson", "arm", "raspberry-pi")
NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_DESTINATION = re.compile(r"[^\s\x00-\x1f\x7f-][^\s\x00-\x1f\x7f]*")


@dataclass(frozen=True, slots=True, kw_only=True)
class Runtime:
    provider: str  # An ONNX Runtime provider, "torch-cuda" or "torch-cpu".
    precisions: tuple[Precision, ...] = ("float32",)
    options: dict[str, str | int | float | bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if "device_id" in self.options and self.provider in GPU_PROVIDERS:
            raise DeviceError("Choose the GPU with gpu_index, not device_id, so that its meter is the one read.")


@dataclass(frozen=True, slots=True, kw_only=True)
class Device:
    name: str
    description: str = ""
    runtimes: tuple[Runtime, ...] = ()  # In order of preference. Empty: those of the board that is found.
    requires: Literal["jetson", "arm", "raspberry-pi"] | None = None
    gpu_index: Annotated[int, msgspec.Meta(ge=0)] = 0
    meter: str = "auto"
    ssh: str | None = None
    ssh_config: str | None = None
    python: str = "python3"  # On the board.
    timeout_s: Annotated[float, msgspec.Meta(gt=0)] = 120  # For one call, or for loading one file.
    cache_mb: Annotated[float, msgspec.Meta(gt=0)] = 4000

    def __post_init__(self) -> None:
        # ssh would read a leading dash as an option, and some of its options run commands.
        if self.ssh is not None and (not _DESTINATION.fullmatch(self.ssh) or "@-" in self.ssh):
            raise DeviceError(f"{self.ssh!r} is not an ssh destination. Write it as user@host.")
        if self.meter != "none":
            try:
                check_spec(self.meter)
            except MeterError as error:
                raise DeviceError(f"{error} To measure no energy, use none.") from error
        if self.ssh_config and not Path(self.ssh_config).is_file():
            raise DeviceError(f"The ssh configuration {self.ssh_config} does not exist.")


def names() -> list[str]:
    return [*BUILTIN_NAMES, *sorted(path.stem for path in devices_folder().glob("*.toml"))]


def find(name: str) -> Device:
    """A device by its name, as `cuda:N`, or by the path of its file."""
    if gpu := re.fullmatch(r"cuda:(\d{1,3})", name):
        return replace(find("cuda"), name=name, gpu_index=int(gpu[1]))
    if name.lower().endswith(".toml"):
        path = Path(name)
    elif name in names():
        path = (_BUILTIN if name in BUILTIN_NAMES else devices_folder()) / f"{name}.toml"
    else:
        raise DeviceError(f"Unknown device {name!r}. Choose from: {', '.join(names())}, cuda:N, or a TOML file.")
    return read_toml(path, Device, DeviceError, lambda table: _complete(table, path))


def _complete(table: dict[str, Any], path: Path) -> dict[str, Any]:
    like = table.pop("like", None)
    if like is not None and like not in BUILTIN_NAMES:
        raise DeviceError(f"In {path}, like must be one of: {', '.join(BUILTIN_NAMES)}.")
    if isinstance(table.get("ssh_config"), str):
        table["ssh_config"] = str(path.parent / Path(table["ssh_config"]).expanduser())
    inherited = msgspec.to_builtins(find(like)) if like else {}
    return {**inherited, "name": path.stem, **table}


def add(name: str, like: str | None, **settings: str | None) -> Path:
    """Save a board in the user's list, and return its file."""
    if not NAME.fullmatch(name) or name in BUILTIN_NAMES or name.lower().endswith(".toml"):
        raise DeviceError(
            f"{name!r} cannot name a device. Use ASCII letters, digits, '.', '_' and '-', and no built-in name."
        )
    path = devices_folder() / f"{name}.toml"
    if path.exists():
        raise DeviceError(f"A device named {name} exists already. Edit or delete {path}.")
    table = {key: value for key, value in {"like": like, **settings}.items() if value is not None}
    msgspec.convert(_complete(dict(table), path), Device)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.toml.encode(table))
    return path
