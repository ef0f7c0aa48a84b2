"""`perdure agents` and `perdure flows`"""

import difflib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.cli.remote.connecting import LimitOption, UrlOption, open_client
from perdure.cli.terminal import AsJson, echo, echo_json, echo_table

if TYPE_CHECKING:
    from perdure.client.blocking import Revisions
    from perdure.client.records import Definition

Reference = Annotated[str, typer.Argument(help="NAME, NAME@REVISION, NAME@LABEL or NAME@VERSION.")]


def build_app(kind: str) -> typer.Typer:
    """Build the commands for `agents` or for `flows`."""
    app = typer.Typer(
        help=f"List stored {kind}, compare their revisions, and release one.", no_args_is_help=True
    )

    @app.callback()
    def choose_kind(context: typer.Context) -> None:
        context.obj = kind

    app.command("list")(search)
    for command in (revisions, diff, label, unlabel):
        app.command()(command)
    return app


def search(context: typer.Context, url: UrlOption = None, as_json: AsJson = False) -> None:
    """List the latest revision of each."""
    with _open_stored(context, url, as_json) as stored:
        found = stored.list()
    if as_json:
        return echo_json(found)
    rows = [
        (
            each.name,
            _get_revision(each),
            ",".join(f"{k}={v}" for k, v in each.labels.items()) or None,
        )
        for each in found
    ]
    return echo_table(("NAME", "REVISION", "LABELS"), rows)


def revisions(
    context: typer.Context,
    name: str,
    limit: LimitOption = 20,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """List one's revisions, newest first."""
    with _open_stored(context, url, as_json) as stored:
        found = stored.revisions(name, limit=limit)
    if as_json:
        return echo_json(found)
    rows = [
        (
            _get_revision(each),
            each.created_at and f"{each.created_at:%F %TZ}",
            each.retired_at and f"{each.retired_at:%F %TZ}",
            ",".join(label for label, at in each.labels.items() if at == each.revision) or None,
        )
        for each in found
    ]
    return echo_table(("REVISION", "CREATED", "RETIRED", "LABELS"), rows)


def diff(
    context: typer.Context,
    old: Reference,
    new: Reference,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Show what differs between two revisions."""
    with _open_stored(context, url, as_json) as stored:
        before, after = (list(_list_lines(stored.get(each).definition)) for each in (old, new))
    lines = list(difflib.unified_diff(before, after, old, new, lineterm=""))
    if as_json:
        return echo_json({"diff": lines})
    return echo("\n".join(lines) or "They are the same.")


def label(
    context: typer.Context,
    name: str,
    label: str,
    revision: int,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Make NAME@LABEL stand for a revision, to release it or to roll back to it."""
    with _open_stored(context, url, as_json) as stored:
        labelled = stored.label(name, label, revision)
    if as_json:
        return echo_json(labelled)
    return echo(f"{name}@{label} is now revision {revision}.")


def unlabel(
    context: typer.Context, name: str, label: str, url: UrlOption = None, as_json: AsJson = False
) -> None:
    """Remove a label."""
    with _open_stored(context, url, as_json) as stored:
        unlabelled = stored.unlabel(name, label)
    if as_json:
        return echo_json(unlabelled)
    return echo(f"{name}@{label} is removed. It was revision {unlabelled.revision}.")


@contextmanager
def _open_stored(context: typer.Context, url: str | None, as_json: bool) -> Iterator["Revisions"]:
    with open_client(url, as_json) as client:
        yield client.agents if context.obj == "agents" else client.flows


def _get_revision(stored: "Definition") -> int | str | None:
    return stored.revision or stored.version


def _list_lines(value: Any, path: str = "") -> Iterator[str]:
    """Yield a line for each value and for each line of a text, so that a prompt's edit shows."""
    if value and isinstance(value, dict):
        for key in sorted(value):
            yield from _list_lines(value[key], f"{path}.{key}".removeprefix("."))
    elif value and isinstance(value, list):
        for item in value:
            yield from _list_lines(item, f"{path}[]")
    elif isinstance(value, str) and "\n" in value:
        yield from (f"{path}: | {line}" for line in value.split("\n"))
    else:
        yield f"{path}: {json.dumps(value, ensure_ascii=False)}"
