"""`bench check`."""

import typer

app = typer.Typer()
