"""How a command ends: its summary or its error, and its exit code."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from effbench.results import Results

NOT_MET = 1  # The gate failed, or nothing fits.
BAD_INPUT = 2
INCONCLUSIVE = 3
SOME_FAILED = 4
INTERRUPTED = 130


@contextmanager
def explained() -> Iterator[None]:
    """Turn bad input into one message."""
    from effbench.errors import USER_ERRORS

    try:
        yield
    except USER_ERRORS as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command goes on from what is finished.", err=True)
        raise typer.Exit(INTERRUPTED) from None


def conclude(results: Results) -> None:
    from effbench.reports.terminal import show

    show(results)
    if results.failures:
        raise typer.Exit(SOME_FAILED)
