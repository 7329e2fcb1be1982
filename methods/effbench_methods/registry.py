"""Finds methods through the `effbench.methods` entry points, here and in other packages."""

from __future__ import annotations

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from effbench_methods.errors import MethodError

if TYPE_CHECKING:
    from effbench_methods.interface import Method

_PACKAGE = Path(__file__).parent
SHARED_CODE = tuple(_PACKAGE / part for part in ("backbones", "training", "interface.py", "plain.py"))
EXPORT_CODE = _PACKAGE / "export"


@cache
def installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="effbench.methods")}


def _entry_point(name: str) -> EntryPoint:
    if name not in installed():
        raise MethodError(f"Unknown method {name!r}. Choose from: {', '.join(sorted(installed()))}.")
    return installed()[name]


def method_class(name: str) -> type[Method]:
    loaded: type[Method] = _entry_point(name).load()
    return loaded


def method_code(name: str) -> Path:
    """The method's folder, or its one file, found without importing it."""
    spec = find_spec(_entry_point(name).module)
    if spec is None or spec.origin is None:
        raise MethodError(f"The code of method {name!r} is missing. Install its package again.")
    origin = Path(spec.origin)
    return origin.parent if spec.submodule_search_locations else origin
