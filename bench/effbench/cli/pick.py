"""`bench pick`."""

import typer

app = typer.Typer()
