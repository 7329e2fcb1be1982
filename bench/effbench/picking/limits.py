"""The limits of `bench pick`, and its order of preference. The report's sliders use the same."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from effbench import wording
from effbench.errors import InputError
from effbench.points import Point
from effbench.quantities import Unit, amount

CALLS_TO_BOUND_P99 = 400  # Under 368, even the slowest call is no 95% bound on it.
_ROUNDING = 1e-9  # Of a limit, which a change of unit may have moved.


@dataclass(frozen=True, slots=True)
class Quantity:
    option: str
    name: str
    unit: Unit
    cautious: Callable[[Point], float | None]  # The bad end of its interval.
    absent: str = ""  # What to do about a run that lacks it.

    @property
    def is_floor(self) -> bool:
        return self.unit == "%"

    def text(self, value: float) -> str:
        if self.unit == "bytes":
            return wording.size(value)
        return f"{value:.2f}%" if self.is_floor else f"{wording.number(value)} {self.unit}"


QUANTITIES = {
    "max_latency": Quantity("--max-latency", "latency", "ms", lambda p: p.latency_ms.high),
    "max_p99": Quantity(
        "--max-p99", "p99", "ms", lambda p: p.p99_high_ms, f"Repeat the run with --min-calls {CALLS_TO_BOUND_P99}."
    ),
    "max_energy": Quantity(
        "--max-energy", "energy", "mJ", lambda p: p.energy_mj.high if p.energy_mj else None, "It takes a meter."
    ),
    "max_memory": Quantity("--max-memory", "memory", "bytes", lambda p: p.peak_memory_mb * 1e6),
    "max_size": Quantity("--max-size", "size", "bytes", lambda p: p.file.size_bytes),
    "min_accuracy": Quantity(
        "--min-accuracy", "validation accuracy", "%", lambda p: p.val_top1_low_pct, "Repeat the run with --data."
    ),
}

# What is best, in a word and as a cost.
PREFERENCES: dict[str, tuple[str, Callable[[Point], float | None]]] = {
    "accuracy": ("most accurate", lambda p: None if p.val_top1_pct is None else -p.val_top1_pct),
    "latency": ("fastest", lambda p: p.latency_ms.value),
    "energy": ("most frugal", lambda p: p.energy_mj.value if p.energy_mj else None),
    "memory": ("leanest", lambda p: p.peak_memory_mb),
    "size": ("smallest", lambda p: p.file.size_bytes),
}


@dataclass(frozen=True, slots=True)
class Limit:
    quantity: Quantity
    value: float

    def __str__(self) -> str:
        return (
            f"{self.quantity.name} at {'least' if self.quantity.is_floor else 'most'} {self.quantity.text(self.value)}"
        )

    def excess(self, point: Point) -> float:
        """How far the point is beyond it, as a share: 0 if it fits, and infinite if its figure is missing."""
        figure = self.quantity.cautious(point)
        if figure is None:
            return math.inf
        # Accuracy is judged as its errors, so that a point lost weighs as much as it feels.
        ours, allowed = (100 - figure, 100 - self.value) if self.quantity.is_floor else (figure, self.value)
        return 0 if ours <= allowed * (1 + _ROUNDING) else (ours - allowed) / max(allowed, _ROUNDING)

    def miss(self, point: Point) -> str:
        quantity, figure = self.quantity, self.quantity.cautious(point)
        if figure is None:
            return f"its {quantity.name} was not measured"
        verb = "is" if quantity.unit == "bytes" else f"may be as {'low' if quantity.is_floor else 'high'} as"
        gap = (
            f"{self.value - figure:.2f} points under"
            if quantity.is_floor
            else f"{quantity.text(figure - self.value)} over"
        )
        return f"its {quantity.name} {verb} {quantity.text(figure)}, which is {gap}"


def parse(given: Mapping[str, str | float | None]) -> list[Limit]:
    limits = []
    for name, text in given.items():
        if text is not None:
            quantity = QUANTITIES[name]
            limit = Limit(quantity, amount(text, quantity.unit, quantity.option))
            # Nearly anything would pass 0.9%, where 90% was meant.
            if quantity.is_floor and (limit.value > 100 or (0 < limit.value <= 1 and "%" not in str(text))):
                raise InputError(f"{quantity.option} takes a percentage up to 100, such as 90. It cannot take {text}.")
            limits.append(limit)
    return limits


def order(prefer: str) -> Callable[[Point], tuple[float, ...]]:
    """A key that puts the best first. Speed and then validation accuracy settle ties."""
    costs = [PREFERENCES[name][1] for name in (prefer, "latency", "accuracy")]
    return lambda point: tuple(math.inf if (cost := of(point)) is None else cost for of in costs)
