"""The command, which imports the rest only when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from perdure.cli.remote.connecting import UrlOption, open_client
from perdure.cli.terminal import AsJson, ConfigFile, Exit, echo, fail


def evaluate(
    cases: Annotated[Path, typer.Argument(help="A YAML or JSON file of cases.")],
    config: ConfigFile = None,
    model: Annotated[list[str] | None, typer.Option(help="An alias. Repeat it to compare.")] = None,
    strategy: Annotated[
        list[str] | None,
        typer.Option(help="For cases with a goal, or plain for no task. Default: all three."),
    ] = None,
    agent: Annotated[
        list[str] | None,
        typer.Option(help="In place of each case's, such as NAME@2. Repeat it to compare."),
    ] = None,
    stored: Annotated[
        bool, typer.Option("--stored", help="Use the agents, flows and actions of the server.")
    ] = False,
    url: UrlOption = None,
    runs: Annotated[int, typer.Option(min=1, help="Of each case.")] = 3,
    timeout: Annotated[float, typer.Option(min=1, help="Seconds for one run.")] = 900,
    concurrency: Annotated[int, typer.Option(min=1, max=100, help="Runs at once.")] = 1,
    exports: Annotated[
        Path | None,
        typer.Option(
            exists=True, file_okay=False, writable=True, help="A folder to export each run to."
        ),
    ] = None,
    min_pass_rate: Annotated[float, typer.Option(min=0, max=1, help="Exit with 1 below it.")] = 0,
    no_worse: Annotated[
        bool, typer.Option("--no-worse", help="Exit with 1 if a later agent does worse in a case.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run cases against models, and report pass rate, requests, tokens and cost."""
    import asyncio

    from perdure.cli.evaluation import report, running
    from perdure.cli.evaluation.stored import fetch_stored
    from perdure.core import codec

    agents = list(dict.fromkeys(agent or ()))
    if no_worse and len(agents) < 2:
        fail("usage", "--no-worse compares agents, so give --agent twice.", as_json, Exit.USAGE)
    definitions = {}
    if stored:
        with open_client(url, as_json) as client:
            definitions = fetch_stored(client)
    options = running.Options(
        model or (), strategy or (), runs, timeout, agents, definitions, concurrency, exports
    )
    results = asyncio.run(running.evaluate_file(cases, config, options))
    summaries = report.summarise(results)
    regressions = report.list_regressions(results, agents)
    if as_json:
        print(codec.dumps({"summary": summaries, "runs": results, "regressions": regressions}))
    else:
        echo("\n".join([report.as_table(summaries), *(f"Worse: {each}" for each in regressions)]))
    is_below = any(each["pass_rate"] < min_pass_rate for each in summaries)
    raise typer.Exit(is_below or (no_worse and bool(regressions)))
