"""The power management chip of a Raspberry Pi 5, read through vcgencmd."""

from __future__ import annotations

import re

from .. import board
from .contract import MeterError, PowerSensor, Timing

_READING = re.compile(r"(\w+)_([AV]) \w+\(\d+\)=(-?\d+(?:\.\d+)?)")


class PmicRails(PowerSensor):
    name = "pmic-sampled"
    scope = "PMIC rails, without regulator losses and 5 V loads such as USB"
    # Readings are noisy, and each starts a process that draws power itself.
    timing = Timing(refresh_s=0.15, settle_s=0.5, window_s=1.5, poll_s=0.15)

    def __init__(self) -> None:
        self.read_power_w()

    def read_power_w(self) -> float:
        answer = board.ask("vcgencmd", "pmic_read_adc")
        # A rail's current and voltage have different indices, so they pair by name.
        values = {(rail, unit): float(value) for rail, unit, value in _READING.findall(answer)}
        rails_w = [
            amps * values[rail, "V"] for (rail, unit), amps in values.items() if unit == "A" and (rail, "V") in values
        ]
        if not rails_w:
            raise MeterError(
                f"`vcgencmd pmic_read_adc` gave no rails ({answer[:200] or 'no answer'}). It needs a Raspberry Pi 5, "
                "vcgencmd on the PATH and a user in the group video. "
                "On other boards use --meter hwmon:<name> or --meter command:<command line>."
            )
        return sum(rails_w)
