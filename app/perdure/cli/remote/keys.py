"""`perdure keys`"""

from typing import Annotated

import typer

from perdure.cli.remote.connecting import Url, connected
from perdure.cli.terminal import AsJson, Ticker, say, say_json, say_table

app = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)

Names = Annotated[list[str] | None, typer.Option(help="It may start only these. Repeatable.")]
Prefixes = Annotated[list[str] | None, typer.Option(help="A prefix it may use. Repeatable.")]


@app.command()
def create(
    name: str,
    scope: Annotated[list[str], typer.Option(help="Such as read, run or approve. Repeatable.")],
    tenant: str | None = None,
    agent: Names = None,
    flow: Names = None,
    session: Prefixes = None,
    workspace: Prefixes = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Print a new key, this once."""
    bounds = {"agents": agent, "flows": flow, "sessions": session, "workspaces": workspace}
    with connected(url, as_json) as client:
        made = client.keys.create(name, scope, tenant=tenant, **bounds)
    Ticker().line("id", made.id)
    return say_json(made) if as_json else say(made.key)


@app.command("list")
def search(tenant: str | None = None, url: Url = None, as_json: AsJson = False) -> None:
    """Without the keys themselves, which are not stored."""
    with connected(url, as_json) as client:
        found = client.keys.list(tenant=tenant)
    rows = [(key.id, key.name, key.tenant, ",".join(key.scopes)) for key in found]
    return say_json(found) if as_json else say_table(("ID", "NAME", "TENANT", "SCOPES"), rows)


@app.command()
def revoke(id: str, url: Url = None, as_json: AsJson = False) -> None:
    """Its browser tokens die with it."""
    with connected(url, as_json) as client:
        key = client.keys.revoke(id)
    return say_json(key) if as_json else say(f"{id} is revoked.")
