"""`perdure inbox`"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli.narration import describe_item
from perdure.cli.remote.connecting import LimitOption, UrlOption, open_client, parse_document
from perdure.cli.terminal import AsJson, echo, echo_json, echo_table, preview

if TYPE_CHECKING:
    from perdure.client import InboxItem

app = typer.Typer(help="See and answer what waits for a person.", no_args_is_help=True)


@app.command("list")
def search(
    status: Annotated[str, typer.Option(help="Or `all`.")] = "pending",
    kind: str | None = None,
    execution: str | None = None,
    query: Annotated[
        str | None, typer.Option("--search", "-q", help="Part of the arguments, prompt or input.")
    ] = None,
    action: Annotated[list[str] | None, typer.Option(help="Repeat it for several.")] = None,
    agent: str | None = None,
    user: str | None = None,
    order: Annotated[str, typer.Option(help="Or `newest`, or `resolved`.")] = "oldest",
    limit: LimitOption = 100,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """List inbox items, oldest first."""
    wanted = None if status == "all" else status
    with open_client(url, as_json) as client:
        found = client.inbox.list(
            status=wanted,
            kind=kind,
            execution_id=execution,
            actions=action or (),
            agent=agent,
            user=user,
            q=query,
            order=order,
            limit=limit,
        )
    rows = [
        (
            item.id,
            item.kind,
            item.status,
            preview(item.title) if item.title else describe_item(dict(item)),
        )
        for item in found
    ]
    if as_json:
        echo_json(found)
    else:
        echo_table(("ID", "KIND", "STATUS", "ABOUT"), rows)


@app.command()
def show(id: str, url: UrlOption = None, as_json: AsJson = False) -> None:
    """Show all of an item, with nothing cut short."""
    with open_client(url, as_json) as client:
        item = client.inbox.get(id)
    if as_json:
        return echo_json(item)
    facts = item.model_dump(exclude_none=True).items()
    lines = (f"{k}: {preview(v if isinstance(v, dict | list) else str(v), None)}" for k, v in facts)
    return echo("\n".join(lines))


@app.command()
def approve(
    id: str,
    arguments: Annotated[
        str | None, typer.Option(help="JSON or YAML, in place of all that were asked for.")
    ] = None,
    reason: str | None = None,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Let it run."""
    with open_client(url, as_json) as client:
        edited = None if arguments is None else parse_document("--arguments", arguments)
        # Or an unset shell variable would approve the very arguments that it was to replace.
        if arguments is not None and not isinstance(edited, dict):
            raise ValueError("--arguments must be a mapping, such as '{amount: 40}'.")
        with _name_commands_in_refusal():
            _confirm(client.inbox.approve(id, edited, reason), as_json)


@app.command()
def deny(
    id: str, reason: str | None = None, url: UrlOption = None, as_json: AsJson = False
) -> None:
    """Do not let it run. The model is told the reason."""
    with open_client(url, as_json) as client:
        _confirm(client.inbox.deny(id, reason), as_json)


@app.command()
def decide(
    decision: Annotated[str, typer.Argument(help="approve or deny")],
    ids: list[str],
    reason: str | None = None,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Approve or deny several items. It exits with 1 if any was refused."""
    with open_client(url, as_json) as client:
        if decision not in ("approve", "deny"):  # Typer's own refusal would not be JSON
            raise ValueError(f"The decision is approve or deny, not {decision!r}.")
        decided = client.inbox.decide(ids, "approve" if decision == "approve" else "deny", reason)
    if as_json:
        echo_json(decided)
    else:
        rows = [(d.id, d.status or "", d.error.message if d.error else "") for d in decided]
        echo_table(("ID", "STATUS", "REFUSED BECAUSE"), rows)
    if any(each.error for each in decided):
        raise typer.Exit(1)


@app.command()
def answer(
    id: str,
    text: Annotated[str | None, typer.Argument()] = None,
    data: Annotated[str | None, typer.Option(help="JSON or YAML, in place of text.")] = None,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Answer an item that is not an approval."""
    with open_client(url, as_json) as client:
        if (text is None) == (data is None):
            raise ValueError("Give the answer either as text or as --data.")
        value = text if data is None else parse_document("--data", data)
        with _name_commands_in_refusal():
            _confirm(client.inbox.answer(id, value), as_json)


@contextmanager
def _name_commands_in_refusal() -> Iterator[None]:
    """Name the command to use instead, where the server's refusal names a route."""
    from perdure.client import Refused

    try:
        yield
    except Refused as refusal:
        if refusal.code == "wrong_kind":
            refusal.message = re.sub(r"/(\w+)", r"`perdure inbox \1`", refusal.message)
        raise


def _confirm(item: "InboxItem", as_json: bool) -> None:
    if as_json:
        echo_json(item)
    else:
        echo(f"{item.id} is {item.status}, by {item.resolved_by}.")
