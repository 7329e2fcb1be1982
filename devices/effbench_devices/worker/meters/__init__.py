"""Energy meters, and the choice among them."""

from __future__ import annotations

from pathlib import Path

from .. import board
from .command import CommandSensor, split_command
from .contract import Meter, MeterError
from .hwmon import open_hwmon
from .jetson import JetsonRails
from .nvml import open_nvml
from .pmic import PmicRails
from .rapl import RaplCounter

__all__ = ["Meter", "MeterError", "check_spec", "open_meter"]

_BARE_SPECS = ("auto", "rapl", "nvml", "jetson", "pmic")
_FORMS = f"{', '.join(_BARE_SPECS)}, hwmon:<name>[:<channel>] or command:<command line>"


def check_spec(spec: str) -> None:
    """Raise MeterError unless spec has a valid form. Touches no hardware."""
    kind, _, argument = spec.partition(":")
    valid = (
        spec in _BARE_SPECS
        or (kind == "hwmon" and all(argument.split(":", 1)))
        or (kind == "command" and split_command(argument))
    )
    if not valid:
        raise MeterError(f"{spec!r} is not a meter. Use {_FORMS}.")


def open_meter(spec: str, root: Path, gpu_index: int | None) -> Meter:
    """Open a meter and prove it with a read. gpu_index is the model's CUDA index, or None off the GPU."""
    check_spec(spec)
    kind, _, argument = spec.partition(":")
    if kind == "auto":
        kind = _usual_kind(root, gpu_index)
    if kind == "rapl":
        return RaplCounter(root)
    if kind == "nvml":
        return open_nvml(root, gpu_index or 0)
    if kind == "jetson":
        return JetsonRails(root)
    if kind == "pmic":
        return PmicRails()
    if kind == "hwmon":
        name, _, channel = argument.partition(":")
        return open_hwmon(root, name, channel)
    return CommandSensor(split_command(argument))


def _usual_kind(root: Path, gpu_index: int | None) -> str:
    # A Jetson comes first: NVML starts there and lists the GPU, yet has no power to report.
    if board.family(root) == "jetson":
        return "jetson"
    if gpu_index is not None:
        return "nvml"
    if board.model(root).startswith(("Raspberry Pi 5", "Raspberry Pi Compute Module 5")):
        return "pmic"
    return "rapl"
