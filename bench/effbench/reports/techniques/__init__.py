"""Each technique's own plots: a module here, with a `charts(results)` that is empty if the technique did not run."""

from importlib import import_module
from pkgutil import iter_modules

from effbench.reports.style import Chart
from effbench.results import Results


def all_charts(results: Results) -> list[Chart]:
    modules = (import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__))
    return [chart for module in modules for chart in module.charts(results)]
