"""Which version of an image classifier to ship on a device. The functions here mirror the `bench` commands."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import effbench_devices as _devices  # noqa: F401 (switches ONNX Runtime's telemetry off)

if TYPE_CHECKING:
    from effbench.errors import USER_ERRORS
    from effbench.gate import check
    from effbench.inventory import devices
    from effbench.picking import pick
    from effbench.profiling import profile
    from effbench.reports import report
    from effbench.results import Results, load
    from effbench.running import run
    from effbench.searching import search
    from effbench.tabulating import cost_table

__all__ = [
    "USER_ERRORS",
    "Results",
    "check",
    "cost_table",
    "devices",
    "load",
    "pick",
    "profile",
    "report",
    "run",
    "search",
]

# Imported on first use, which keeps `bench --help` quick.
_MODULES = {
    "USER_ERRORS": "errors",
    "Results": "results",
    "check": "gate",
    "cost_table": "tabulating",
    "pick": "picking",
    "search": "searching",
    "devices": "inventory",
    "load": "results",
    "profile": "profiling",
    "report": "reports",
    "run": "running",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'effbench' has no attribute {name!r}")
    return getattr(import_module(f"effbench.{_MODULES[name]}"), name)
