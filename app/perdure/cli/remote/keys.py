"""`perdure keys`"""

import re
from typing import Annotated

import typer

from perdure.cli.remote.connecting import UrlOption, open_client
from perdure.cli.terminal import AsJson, ProgressPrinter, echo, echo_json, echo_table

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
    workflow: Names = None,
    session: Prefixes = None,
    workspace: Prefixes = None,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Print a new key, this once."""
    bounds = {
        "agents": agent,
        "flows": flow,
        "workflows": workflow,
        "sessions": session,
        "workspaces": workspace,
    }
    with open_client(url, as_json) as client:
        seconds = None if expires_in is None else _parse_duration(expires_in)
        made = client.keys.create(
            name, scope, tenant=tenant, roles=role, expires_in=seconds, **bounds
        )
    ProgressPrinter().write_line("id", made.id)
    if as_json:
        echo_json(made)
    else:
        echo(made.key)


@app.command("list")
def search(tenant: str | None = None, url: UrlOption = None, as_json: AsJson = False) -> None:
    """List keys, without the secrets themselves, which are not stored."""
    with open_client(url, as_json) as client:
        found = client.keys.list(tenant=tenant)
    if as_json:
        return echo_json(found)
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
    return echo_table(("ID", "NAME", "TENANT", "SCOPES", "ROLES", "EXPIRES"), rows)


@app.command()
def revoke(id: str, url: UrlOption = None, as_json: AsJson = False) -> None:
    """Revoke a key. Its browser tokens and open streams end with it."""
    with open_client(url, as_json) as client:
        key = client.keys.revoke(id)
    if as_json:
        echo_json(key)
    else:
        echo(f"{id} is revoked.")


def _parse_duration(duration: str) -> int:
    match = re.fullmatch(r"([1-9][0-9]{0,8})([smhd])", duration)
    if match is None:
        raise ValueError("--expires-in takes a whole number and s, m, h or d, such as 90d.")
    return int(match[1]) * _UNITS[match[2]]
