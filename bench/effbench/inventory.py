"""`bench devices`: what can be measured from here, and what is missing."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from effbench.arguments import Measuring
from effbench_devices import device as catalogue
from effbench_devices.errors import DeviceError
from effbench_devices.station import connect


@dataclass(frozen=True, slots=True, kw_only=True)
class Availability:
    name: str
    available: bool
    problem: str | None = None  # Why it is not available, with the fix.
    host: str | None = None
    hardware: str | None = None
    runtime: str | None = None
    precisions: tuple[str, ...] = ()
    meter: str | None = None
    meter_scope: str | None = None
    meter_problem: str | None = None
    power_w: float | None = None  # A live reading.


def devices(**reaching: Any) -> list[Availability]:
    """Try every built-in and added device. With `host`, try the built-in ones on that board."""
    names = catalogue.BUILTIN_NAMES if reaching.get("host") else catalogue.names()
    Measuring(**reaching).devices()  # A bad argument is an error, where a bad device is a finding.
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda name: _try(name, reaching), names))


def _try(name: str, reaching: dict[str, Any]) -> Availability:
    try:
        (device,) = Measuring(device=name, **reaching).devices()
        with connect(device) as station:
            meter = station.meter or {}
            return Availability(
                name=name,
                available=True,
                host=device.ssh,
                hardware=station.hardware,
                runtime=station.runtime_name,
                precisions=station.runtime.precisions,
                meter=meter.get("name"),
                meter_scope=meter.get("scope"),
                meter_problem=station.meter_problem,
                power_w=meter.get("power_w"),
            )
    except DeviceError as error:
        return Availability(name=name, available=False, problem=str(error))
