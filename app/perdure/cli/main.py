"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import gc
import json
import logging
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperGroup, TyperOption

from perdure import __version__
from perdure.cli import backups, replay
from perdure.cli.evaluation import command as evaluation
from perdure.cli.remote import executions, inbox, keys, revisions, run, workflows, workspaces
from perdure.cli.terminal import AsJson, ConfigFile, DataDir, Exit, echo, echo_json, fail
from perdure.core.errors import StartupError


class _Commands(TyperGroup):
    """The root command, in whose help no flag shows a type. Typer would print `<bool>`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _hide_flag_types(self, ctx)
        return super().parse_args(ctx, args)


def _hide_flag_types(command: Any, ctx: Any) -> None:
    for parameter in command.get_params(ctx):
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    if isinstance(command, TyperGroup):
        for subcommand in command.commands.values():
            _hide_flag_types(subcommand, ctx)


app = typer.Typer(
    cls=_Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
app.command()(run.run)
app.add_typer(executions.app, name="executions")
app.add_typer(revisions.build_app("agents"), name="agents")
app.add_typer(revisions.build_app("flows"), name="flows")
app.add_typer(workflows.app, name="workflows")
app.add_typer(workspaces.app, name="workspaces")
app.add_typer(inbox.app, name="inbox")
app.add_typer(keys.app, name="keys")
app.add_typer(replay.app)
app.add_typer(backups.app)
app.command("eval")(evaluation.evaluate)

Debug = Annotated[
    Literal["simple", "detail"] | None,
    typer.Option(help="Print prompts, replies and action calls; in detail, requests and events."),
]
DefinitionFiles = Annotated[
    list[Path] | None, typer.Option(help="A YAML or JSON file. Repeatable.")
]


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
    reload: Annotated[
        bool, typer.Option("--reload", help="Restart when the definitions are edited.")
    ] = False,
    debug: Debug = None,
) -> None:
    """Run the API and workers."""
    from perdure.cli import process

    process.run(config, data_dir, workers, (host, port), reload=reload, debug=debug)


@app.command()
def worker(config: ConfigFile = None, data_dir: DataDir = None, debug: Debug = None) -> None:
    """Run a worker and no API."""
    from perdure.cli import process

    process.run(config, data_dir, 1, None, debug=debug)


@app.command()
def init(folder: Annotated[Path, typer.Argument()] = Path(), as_json: AsJson = False) -> None:
    """Write a configuration with one agent and one action."""
    from perdure.cli import starter

    try:
        files = [str(path) for path in starter.create(folder)]
    except StartupError as error:
        fail("not_written", str(error), as_json)
    message = f"Wrote {' and '.join(files)}. In that folder, try:\n{starter.NEXT_STEPS}"
    if as_json:
        echo_json({"files": files})
    else:
        echo(message)


@app.command()
def check(
    config: ConfigFile = None,
    agent: DefinitionFiles = None,
    flow: DefinitionFiles = None,
    stored: Annotated[
        bool,
        typer.Option("--stored", help="Use the server's database, and replay its unfinished runs."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Validate the configuration, and agents and flows against it. No model is called."""
    import asyncio

    from perdure.cli import check
    from perdure.config.loading import find_config

    config = find_config(config)
    agents = agent or []
    flows = flow or []
    files = [str(path) for path in (config, *agents, *flows) if path]
    if not files:
        fail("usage", "There is no perdure.yaml here, and no file was named.", as_json, Exit.USAGE)
    try:
        problems = asyncio.run(check.find_problems(config, agents, flows, stored=stored))
    except StartupError as error:
        problems = [str(error)]
    if problems:
        fail("invalid", "\n".join(problems), as_json)
    if as_json:
        echo_json({"valid": files})
    else:
        echo(f"Valid: {', '.join(files)}")


@app.command()
def migrate(data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Bring the database's schema up to date. Safe to run twice at once."""
    from perdure.cli import databases

    try:
        changed = databases.migrate_now(data_dir)
    except StartupError as error:
        fail("not_migrated", str(error), as_json)
    message = "The database has been migrated." if changed else "The database is up to date."
    if as_json:
        echo_json({"migrated": changed})
    else:
        echo(message)


@app.command()
def doctor(config: ConfigFile = None, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Try everything that is configured, and say how to mend what fails."""
    from perdure.cli import doctor

    try:
        well = doctor.run(config, data_dir, as_json)
    except StartupError as error:
        fail("invalid_config", str(error), as_json)
    raise typer.Exit(0 if well else 1)


@app.command()
def openapi() -> None:
    """Print the OpenAPI document."""
    from perdure.http.app import build_app

    print(json.dumps(build_app().openapi(), indent=2))


def main() -> None:
    gc.set_threshold(20_000, 10, 10)  # by default, collections take a quarter of the start-up
    # httpx takes this as its own command line not being installed, which saves 3 MB and 0.1 s.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("perdure").setLevel(logging.INFO)
    try:
        app(prog_name="perdure")
    except StartupError as error:
        print(f"perdure: {error}", file=sys.stderr)
        sys.exit(1)
