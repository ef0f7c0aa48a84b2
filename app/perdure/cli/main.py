"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import json
import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from perdure import __version__
from perdure.runtime.core.errors import StartupError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", help="YAML or JSON. Default: perdure.yaml, if there is one."),
]
DataDir = Annotated[Path | None, typer.Option(help="Holds the private database and its keys.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def perdure(
    version: Annotated[bool, typer.Option("--version", callback=_print_version)] = False,
) -> None:
    """Run AI agents and workflows durably."""


@app.command()
def serve(
    config: ConfigFile = None,
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8420,
    data_dir: DataDir = None,
    workers: Annotated[
        int, typer.Option(min=0, max=64, help="In this process; 0 is API only.")
    ] = 1,
) -> None:
    """Run the API and workers."""
    from perdure.cli import process

    process.run(config, data_dir, workers, (host, port))


@app.command()
def worker(config: ConfigFile = None, data_dir: DataDir = None) -> None:
    """Run a worker and no API."""
    from perdure.cli import process

    process.run(config, data_dir, 1, None)


@app.command()
def migrate(data_dir: DataDir = None) -> None:
    """Bring the database's schema up to date. Safe to run twice at once."""
    from perdure.cli import databases

    changed = databases.migrate_now(data_dir)
    print("The database has been migrated." if changed else "The database is up to date.")


@app.command()
def doctor(config: ConfigFile = None, data_dir: DataDir = None) -> None:
    """Try everything that is configured, and say how to mend what fails."""
    from perdure.cli import doctor

    raise typer.Exit(0 if doctor.run(config, data_dir) else 1)


@app.command()
def openapi() -> None:
    """Print the OpenAPI document."""
    from perdure.api.app import build_app

    print(json.dumps(build_app().openapi(), indent=2))


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("perdure").setLevel(logging.INFO)
    try:
        app(prog_name="perdure")
    except StartupError as error:
        print(f"perdure: {error}", file=sys.stderr)
        sys.exit(1)
