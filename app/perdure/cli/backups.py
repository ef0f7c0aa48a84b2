"""`perdure backup` and `perdure restore`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from perdure.cli.terminal import AsJson, DataDir, echo, echo_json, fail
from perdure.core.errors import StartupError

app = typer.Typer()


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="To write. It must not exist.")],
    data_dir: DataDir = None,
    keys: Annotated[bool, typer.Option(help="Include the data directory's two keys.")] = True,
    as_json: AsJson = False,
) -> None:
    """Copy the private database to one file. The server may be running."""
    import asyncio

    from perdure.cli import archives
    from perdure.config.settings import load_settings

    try:
        made = asyncio.run(archives.back_up(load_settings(os.environ, data_dir), file, keys))
    except StartupError as error:
        fail("not_backed_up", str(error), as_json)
    message = [f"Wrote {made.rows} rows to {file}.", *made.notes]
    if as_json:
        echo_json(made._asdict())
    else:
        echo("\n".join(message))


@app.command()
def restore(file: Path, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Load a backup into a new data directory, or into an empty PERDURE_DATABASE_URL."""
    import asyncio

    from perdure.cli import archives
    from perdure.config.settings import load_settings

    try:
        loaded = asyncio.run(archives.restore(load_settings(os.environ, data_dir), file))
    except StartupError as error:
        fail("not_restored", str(error), as_json)
    message = [f"Restored {loaded.rows} rows, as of {loaded.made_at:%F %T} UTC.", *loaded.notes]
    if as_json:
        echo_json(loaded._asdict())
    else:
        echo("\n".join(message))
