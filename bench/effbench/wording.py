"""Figures and conditions as people read them, in reports and in the terminal."""

import re

from effbench.records import Setting
from effbench_devices.statistics import Estimate

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def one_line(text: object) -> str:
    """Without the characters that would break a table or steer a terminal."""
    return _CONTROLS.sub(" ", str(text))


def number(value: float | None, style: str = "#.3g") -> str:
    if value is None:
        return ""
    # Significant digits, but never an exponent.
    rounded = format(value, style)
    return (f"{float(rounded):.9f}".rstrip("0") if "e" in rounded else rounded).rstrip(".")


def plus_minus(estimate: Estimate | None, style: str = "#.3g", error_style: str = ".1g") -> str:
    if estimate is None:
        return ""
    return f"{number(estimate.value, style)} ± {number((estimate.high - estimate.low) / 2, error_style)}"


def times(estimate: Estimate) -> str:
    return f"{estimate.value:.2f}x ({estimate.low:.2f} to {estimate.high:.2f})"


def size(size_bytes: float) -> str:
    return f"{number(size_bytes / 1e6)} MB" if size_bytes >= 999_500 else f"{number(size_bytes / 1e3)} kB"


def duration(time_s: float) -> str:
    if time_s < 100:
        return f"{time_s:.{1 if time_s < 10 else 0}f} s"
    return f"{time_s / 60:.0f} min" if time_s < 6000 else f"{time_s / 3600:,.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def heading(setting: Setting) -> str:
    condition = setting.condition
    pace = f"{condition.fps:g} fps" if condition.fps else None
    threads = counted(condition.threads, "thread")
    parts = [setting.hardware, setting.machine["board"]["power_mode"], f"batch {condition.batch}", threads, pace]
    return f"{setting.device} ({', '.join(filter(None, parts))})"
