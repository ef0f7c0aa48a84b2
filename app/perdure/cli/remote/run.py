"""`perdure run`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.cli.remote.connecting import PATIENT_RETRIES, UrlOption, open_client, parse_document
from perdure.cli.remote.following import WaitOption, follow
from perdure.cli.terminal import AsJson, echo, echo_json

if TYPE_CHECKING:
    from perdure.client import Client


def run(
    input: Annotated[str | None, typer.Argument(help="Text, or - for standard input.")] = None,
    agent: str | None = None,
    flow: str | None = None,
    workflow: str | None = None,
    model: str | None = None,
    session: str | None = None,
    data: Annotated[str | None, typer.Option(help="The input as JSON, in place of text.")] = None,
    fields: Annotated[str | None, typer.Option(help="The output: '{summary: str}'.")] = None,
    request: Annotated[
        Path | None, typer.Option(help="A whole request, in YAML or JSON. Options beat it.")
    ] = None,
    webhook: Annotated[str | None, typer.Option(help="A URL to tell of its ending.")] = None,
    start_in: Annotated[float | None, typer.Option(help="Seconds to stay queued first.")] = None,
    idempotency_key: str | None = None,
    wait: WaitOption = True,
    detach: Annotated[bool, typer.Option("--detach", help="Print its id and leave.")] = False,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Start an execution, and show its answer as it is written."""
    with open_client(url, as_json) as client:
        given = {
            "agent": agent,
            "flow": flow,
            "workflow": workflow,
            "model": model,
            "session": session,
            "input": _read_input(input, data),
            "output": None if fields is None else {"fields": parse_document("--fields", fields)},
            "webhook": None if webhook is None else {"url": webhook},
            "start_in": start_in,
        }
        body = _read(request) | {name: v for name, v in given.items() if v is not None}
        if body.keys() <= {"model", "session", "output", "webhook", "start_in"}:
            raise ValueError("Give an input: TEXT, - for standard input, or --data.")
        started = client.agent().set(**body).start(idempotency_key)
        if detach:
            if as_json:
                echo_json(started.get())
            else:
                echo(started.id)
            return
        as_text = _answers_in_text(client, body)
    with open_client(url, as_json, PATIENT_RETRIES) as client:  # to outlast a restart
        follow(client.attach(started.id), as_text=as_text, wait=wait, as_json=as_json)


def _read_input(text: str | None, data: str | None) -> Any:
    if data is None:
        return sys.stdin.read() if text == "-" else text
    if text is not None:
        raise ValueError("Give the input as text or as --data, not both.")
    return parse_document("--data", data)


def _read(path: Path | None) -> dict[str, Any]:
    try:
        request = parse_document(str(path), path.read_bytes()) if path else {}
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from None
    if not isinstance(request, dict):
        raise ValueError(f"{path} must be a mapping, with keys such as `agent` and `input`.")
    return request


def _answers_in_text(client: "Client", request: dict[str, Any]) -> bool:
    """Tell whether the answer is plain text.

    If the key may not read the agent, fields are shown, and any text comes at the end.
    """
    from perdure.client import Refused

    if agent := request.get("agent"):
        try:
            request = client.send("GET", f"/v1/agents/{agent}")["definition"] | request
        except Refused:
            return False
    has_fields = {"fields", "schema"} & set(request.get("output") or ())
    return not (has_fields or any(map(request.get, ("flow", "workflow", "dag", "goal"))))
