"""Tells the user what is going on, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

_REDRAW_S = 0.25
_LOG_LINE_S = 30


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._show_status: Callable[[str], None] = self.say

    def say(self, text: str) -> None:
        self._console.print(text)

    def status(self, text: str) -> None:
        """A passing detail of the present stage."""
        self._show_status(text)

    @contextmanager
    def stage(self, title: str) -> Iterator[Callable[[int, int], None]]:
        """A bar with the time left. Call the yielded function with the steps done and their total."""
        live = self._console.is_terminal
        bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeRemainingColumn(compact=True),
            bars.TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            auto_refresh=False,  # A drawing thread would run during timings.
            transient=True,
            disable=not live,
        )
        task = bar.add_task(title, total=None, status="")
        started_s = shown_s = time.monotonic()

        def show(status: str, done: int | None = None, total: int | None = None) -> None:
            nonlocal shown_s
            bar.update(task, completed=done, total=total, status=status)
            if time.monotonic() - shown_s >= (_REDRAW_S if live else _LOG_LINE_S):
                shown_s = time.monotonic()
                left_s = bar.tasks[0].time_remaining
                if live:
                    bar.refresh()
                elif status or left_s is not None:
                    self.say(f"{title}: {status or f'{bar.tasks[0].percentage:.0f}%, {left_s} s left'}")

        self._show_status = show
        try:
            if live:
                bar.start()
            yield lambda done, total: show("", done, total)
        finally:
            self._show_status = self.say
            if live:
                bar.stop()
        self.say(f"{title}: {time.monotonic() - started_s:.1f} s")
