"""`perdure replay`."""

import typer

app = typer.Typer()
