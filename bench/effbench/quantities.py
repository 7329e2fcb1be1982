"""Amounts with units, as people type them: 5ms, 20 mJ, 2MB, 300M."""

import math
import re
from typing import Literal

from effbench.errors import InputError

Unit = Literal["ms", "s", "mJ", "bytes", "MACs", "%"]

_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "\N{GREEK SMALL LETTER MU}s": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "m": 60,
    "min": 60,
    "h": 3600,
}
_FACTORS: dict[Unit, dict[str, float]] = {
    "s": _SECONDS,
    "ms": {name: 1000 * factor for name, factor in _SECONDS.items() if factor <= 1},
    "mJ": {"uJ": 1e-3, "\N{GREEK SMALL LETTER MU}J": 1e-3, "mJ": 1, "J": 1000},
    "bytes": {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30},
    "MACs": {"": 1, "k": 1e3, "M": 1e6, "G": 1e9},
    "%": {"": 1, "%": 1},
}
_AMOUNT = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(\S*)\s*")


def amount(value: str | float, unit: Unit, option: str) -> float:
    """In `unit`. Text must name its own unit, since 5 could be milliseconds or seconds; a number is in `unit`."""
    number = value
    if isinstance(value, str):
        factors = {name.casefold(): factor for name, factor in _FACTORS[unit].items()}
        found = _AMOUNT.fullmatch(value.casefold())
        number = float(found[1]) * factors[found[2]] if found and found[2] in factors else math.nan
    if not 0 <= float(number) < math.inf:
        units = ", ".join(name for name in _FACTORS[unit] if name and name.isascii())
        need = "which may end in" if "" in _FACTORS[unit] else "with a unit:"
        raise InputError(f"{option} takes a number from 0 up, {need} {units}. It cannot take {value!r}.")
    return float(number)
