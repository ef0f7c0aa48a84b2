"""`perdure keys`"""

import re
from typing import Annotated

import typer

from perdure.cli.remote.connecting import UrlOption, connected
from perdure.cli.terminal import AsJson, Ticker, say, say_json, say_table

app = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)

Names = Annotated[list[str] | None, typer.Option(help="It may start only these. Repeatable.")]
Prefixes = Annotated[list[str] | None, typer.Option(help="A prefix it may use. Repeatable.")]
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


@app.command()
def create(
    name: str,
    scope: Annotated[list[str], typer.Option(help="Such as read, run or approve. Repeatable.")],
    role: Annotated[
        list[str] | None, typer.Option(help="For approvals that require it. Repeatable.")
    ] = None,
    expires_in: Annotated[str | None, typer.Option(help="Such as 90d, 12h, 30m or 45s.")] = None,
    tenant: str | None = None,
    agent: Names = None,
    flow: Names = None,
    session: Prefixes = None,
    workspace: Prefixes = None,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Print a new key, this once."""
    bounds = {"agents": agent, "flows": flow, "sessions": session, "workspaces": workspace}
    with connected(url, as_json) as client:
        seconds = None if expires_in is None else _seconds(expires_in)
        made = client.keys.create(
            name, scope, tenant=tenant, roles=role, expires_in=seconds, **bounds
        )
    Ticker().line("id", made.id)
    return say_json(made) if as_json else say(made.key)


@app.command("list")
def search(tenant: str | None = None, url: UrlOption = None, as_json: AsJson = False) -> None:
    """Without the keys themselves, which are not stored."""
    with connected(url, as_json) as client:
        found = client.keys.list(tenant=tenant)
    if as_json:
        return say_json(found)
    rows = [
        (
            key.id,
            key.name,
            key.tenant,
            ",".join(key.scopes),
            ",".join(key.roles) or None,
            key.expires_at and f"{key.expires_at:%F %TZ}",
        )
        for key in found
    ]
    return say_table(("ID", "NAME", "TENANT", "SCOPES", "ROLES", "EXPIRES"), rows)


@app.command()
def revoke(id: str, url: UrlOption = None, as_json: AsJson = False) -> None:
    """Its browser tokens and open streams end with it."""
    with connected(url, as_json) as client:
        key = client.keys.revoke(id)
    return say_json(key) if as_json else say(f"{id} is revoked.")


def _seconds(duration: str) -> int:
    if (match := re.fullmatch(r"([1-9][0-9]{0,8})([smhd])", duration)) is None:
        raise ValueError("--expires-in takes a whole number and s, m, h or d, such as 90d.")
    return int(match[1]) * _UNITS[match[2]]
