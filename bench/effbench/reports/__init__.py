"""`bench report`: everything that is drawn from a run's records."""

from collections.abc import Sequence
from pathlib import Path

from effbench.errors import InputError
from effbench.folder import RunFolder
from effbench.reports import documents, plot, published, style
from effbench.reports.documents import Picture
from effbench.reports.techniques import all_charts
from effbench.results import Results, combine, run_folders
from effbench.table import csv_text, layer_rows, rows


def report(folders: str | Path | Sequence[str | Path], *, out: str | Path | None = None) -> Results:
    """Draw the reports again: of one run in its own folder, or of several together in `results/combined`."""
    sources = run_folders(folders)
    for source in sources:
        source.manifest()
    destination = RunFolder(Path(out or (sources[0].path if len(sources) == 1 else Path("results", "combined"))))
    if destination.has_run and {source.path.resolve() for source in sources} != {destination.path.resolve()}:
        raise InputError(f"{destination.path} holds a run, whose own reports would be lost. Choose another --out.")
    with destination.claimed():
        return draw(sources, destination)


def draw(sources: Sequence[RunFolder], destination: RunFolder) -> Results:
    results = combine(sources, destination.path)
    with style.styled():
        front = plot.compose(results)
        png, svg = style.png(front), style.svg(front)
        charts = published.charts(results) + all_charts(results)
        pictures = [Picture(f"plots/{chart.name}.png", chart.caption, style.png(chart.figure)) for chart in charts]
    contents = {
        "results.csv": csv_text(rows(results)).encode(),
        "layers.csv": csv_text(layer_rows(results)).encode(),
        "summary.md": documents.markdown(results, pictures).encode(),
        "report.html": documents.html(results, svg, pictures),
        "pareto.png": png,
        "pareto.svg": svg,
        **{picture.path: picture.png for picture in pictures},
    }
    destination.publish(contents)
    return results
