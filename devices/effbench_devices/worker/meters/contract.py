"""What every meter is: a counter of energy or a sensor of power, and the timing that suits it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from .. import sysfs


class MeterError(Exception):
    """Energy cannot be measured. The message gives the cause and the fix, ready to show."""


@dataclass(frozen=True)
class Timing:
    """How long a meter must be watched."""

    refresh_s: float  # A counter's tick, or the time constant of a sensor's filter.
    settle_s: float  # Load that passes before readings count.
    window_s: float  # The shortest sub-window.
    poll_s: float  # Between reads.

    @classmethod
    def of_filter(cls, time_constant_s: float) -> Timing:
        # Five time constants leave 0.7% of a step, and means over three of them are nearly independent.
        return cls(
            refresh_s=time_constant_s,
            settle_s=max(5 * time_constant_s, 0.1),
            window_s=max(3 * time_constant_s, 0.1),
            poll_s=min(max(time_constant_s / 5, 0.01), 0.1),
        )


class Meter:
    """An open meter. Each one is an EnergyCounter or a PowerSensor."""

    name: str  # For the column energy_meter.
    scope: str  # What it covers, in words.
    timing: Timing

    def warnings(self) -> list[str]:
        """What would spoil a measurement right now, in fixed sentences."""
        return []

    def close(self) -> None:
        """Release whatever the meter holds."""

    def __enter__(self) -> Meter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class EnergyCounter(Meter, ABC):
    @abstractmethod
    def read_energy_j(self) -> dict[str, float]:
        """Joules since a fixed moment, wraps undone: the total as "energy_j", and any figures kept apart."""


class PowerSensor(Meter, ABC):
    @abstractmethod
    def read_power_w(self) -> float:
        """The present power."""


def read_sensor_file(path: Path, access_fix: str = "Give your user read access to it, or run as root.") -> int:
    """The number in a file that a meter cannot do without."""
    try:
        return int(sysfs.read(path))
    except PermissionError:
        raise MeterError(f"This user may not read {path}. {access_fix}") from None
    except (OSError, ValueError) as error:
        raise MeterError(
            f"{path} gave no reading ({error}). Check the sensor and its driver, or choose another with --meter."
        ) from None
