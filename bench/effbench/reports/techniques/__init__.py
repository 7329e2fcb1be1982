"""Each technique's own plots: a module here, with a `charts(results)` that is empty if the technique did not run."""

from importlib import import_module
from pkgutil import iter_modules

from effbench.points import Point
from effbench.reports.style import Chart
from effbench.results import Results


def unchained(points: list[Point]) -> list[Point]:
    """A technique by itself, if it ran so. In a chain, its effect is mixed with that of the others."""
    return [point for point in points if "+" not in point.file.method] or points


def all_charts(results: Results) -> list[Chart]:
    modules = (import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__))
    return [chart for module in modules for chart in module.charts(results)]
