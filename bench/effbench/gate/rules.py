"""The limits and the patience of a check, as the user gave them."""

import math
from dataclasses import dataclass

from effbench.errors import InputError
from effbench.gate.findings import Limit, Policy
from effbench.quantities import Unit, amount

_USUAL_MIN_SPEEDUP = 0.95
_USUAL_S_A_FILE = 30


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    speedup: Limit
    accuracy_drop: Limit | None
    energy_ratio: Limit | None
    p99: Limit | None
    size: Limit | None
    energy: bool  # Measure it, with or without a limit.
    max_time_s: float | None
    on_inconclusive: Policy | None

    @classmethod
    def of(
        cls,
        *,
        min_speedup: float | None = None,
        max_accuracy_drop: str | float | None = None,
        max_energy_ratio: float | None = None,
        max_p99: str | float | None = None,
        max_size: str | float | None = None,
        energy: bool = False,
        max_time: str | float | None = None,
        on_inconclusive: Policy | None = None,
    ) -> "Rules":
        if on_inconclusive not in (None, "pass", "fail"):
            raise InputError(f"--on-inconclusive takes pass or fail, not {on_inconclusive!r}.")
        for option, ratio in (("--min-speedup", min_speedup), ("--max-energy-ratio", max_energy_ratio)):
            if ratio is not None and not 0 < ratio < math.inf:
                raise InputError(f"{option} takes a ratio above 0, such as 1.5. It cannot take {ratio!r}.")
        drop_pct = _optional(max_accuracy_drop, "%", "--max-accuracy-drop")
        p99_ms, size_bytes = _optional(max_p99, "ms", "--max-p99"), _optional(max_size, "bytes", "--max-size")
        return cls(
            speedup=Limit("speedup", "at least", min_speedup or _USUAL_MIN_SPEEDUP),
            accuracy_drop=None if drop_pct is None else Limit("accuracy_drop_pct", "at most", drop_pct),
            energy_ratio=None if max_energy_ratio is None else Limit("energy_ratio", "at most", max_energy_ratio),
            p99=None if p99_ms is None else Limit("p99_ms", "at most", p99_ms),
            size=None if size_bytes is None else Limit("size_bytes", "at most", size_bytes),
            energy=energy or max_energy_ratio is not None,
            max_time_s=_optional(max_time, "s", "--max-time"),
            on_inconclusive=on_inconclusive,
        )

    def time_s(self, files: int) -> float:
        return _USUAL_S_A_FILE * files if self.max_time_s is None else self.max_time_s


def _optional(value: str | float | None, unit: Unit, option: str) -> float | None:
    return None if value is None else amount(value, unit, option)
