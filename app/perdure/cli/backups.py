"""`perdure backup` and `perdure restore`."""

import typer

app = typer.Typer()
