"""`bench table` and `bench search`."""

import typer

app = typer.Typer()
