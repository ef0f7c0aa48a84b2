"""`perdure workflows`"""

import typer

from perdure.cli.remote.connecting import UrlOption, open_client
from perdure.cli.terminal import AsJson, echo_json, echo_table

app = typer.Typer(help="List the workflows that a server can start.", no_args_is_help=True)


@app.command("list")
def search(url: UrlOption = None, as_json: AsJson = False) -> None:
    """List workflows, with their versions."""
    with open_client(url, as_json) as client:
        found = client.workflows()
    if as_json:
        return echo_json(found)
    rows = [
        (each.name, ",".join(map(str, each.versions)), each.description.partition("\n")[0] or None)
        for each in found
    ]
    return echo_table(("NAME", "VERSIONS", "DESCRIPTION"), rows)
