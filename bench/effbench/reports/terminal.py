"""A run's summary on standard output: conditions, figures, and last the verdict."""

from itertools import zip_longest

from rich import box
from rich.console import Console
from rich.table import Table

from effbench.reports import view
from effbench.results import Results
from effbench.verdict import recommended
from effbench.wording import heading, one_line

_PIPED_WIDTH = 200
_MAX_ROWS = 40
_MAX_SECTIONS = 12


def plain_console() -> Console:
    """One that prints users' text as it is, and does not fold lines that go to a file."""
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


def show(results: Results) -> None:
    console, sections = plain_console(), view.featured(results.sections, _MAX_SECTIONS)

    def say(text: object, style: str | None = None, gap: bool = False) -> None:
        console.print("\n" * gap + one_line(text), style=style)

    for index, title in enumerate(results.titles):
        say(title, "bold", gap=not index)
    for note in results.notes:
        say(note, "dim")
    for section in sections:
        say(f"{heading(section.setting)}, {section.setting.runtime}", gap=True)
        figures = view.figures(section, brief=True, most=_MAX_ROWS)
        for table in filter(None, [figures, view.operators(section)]):
            console.print(_grid(table), soft_wrap=False)
        for note in filter(None, [figures.caption, *view.notes(section)]):
            say(note, "yellow" if note.startswith("Warning") else "dim")
    for failure in results.failures:
        say(f"Failed: {failure}", "red")
    more = len(results.sections) - len(sections)
    say(f"Report: {results.folder / 'report.html'}" + f" (with {more} more conditions)" * bool(more), gap=True)
    for section in sections:
        say(f"Verdict for {heading(section.setting)}", "bold", gap=True)
        for line in [*section.verdict, f"File: {recommended(section).path}"]:
            say(f"  {line}")


def _grid(table: view.Table) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(table.headers):
        grid.add_column(header, justify="right" if index else "left", overflow="fold")
    for cells, emphasised in zip_longest(table.cells, table.emphasised):
        grid.add_row(*map(one_line, cells), style="bold" if emphasised else None)
    return grid
