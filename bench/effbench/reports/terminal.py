"""A run's summary on standard output: conditions, figures, and last the verdict."""

from rich import box
from rich.console import Console
from rich.table import Table

from effbench.reports import view
from effbench.results import Results
from effbench.verdict import recommended

_PIPED_WIDTH = 200


def plain_console() -> Console:
    """One that prints users' text as it is, and does not fold lines that go to a file."""
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


def show(results: Results) -> None:
    console = plain_console()
    console.print("\n" + "\n".join(results.titles), style="bold")
    for section in results.sections:
        console.print(f"\n{view.heading(section)}, {section.setting.runtime}")
        for table in filter(None, [view.figures(section, brief=True), view.operators(section)]):
            console.print(_grid(table), soft_wrap=False)
        for note in view.notes(section):
            console.print(note, style="yellow" if note.startswith("Warning") else "dim")
    for failure in results.failures:
        console.print(f"Failed: {failure}", style="red")
    console.print(f"\nReport: {results.folder / 'report.html'}")
    for section in results.sections:
        console.print(f"\nVerdict for {view.heading(section)}", style="bold")
        for line in [*section.verdict, f"File: {recommended(section).path}"]:
            console.print(f"  {line}")


def _grid(table: view.Table) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(table.headers):
        grid.add_column(header, justify="right" if index else "left", overflow="fold")
    for cells, emphasised in zip(table.cells, table.emphasised, strict=True):
        grid.add_row(*cells, style="bold" if emphasised else None)
    return grid
