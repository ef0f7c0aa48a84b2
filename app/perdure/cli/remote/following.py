"""Showing an execution: progress on standard error, and its result on standard output."""

import sys
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from perdure.cli.narration import narrate
from perdure.cli.terminal import Exit, Ticker, fail, preview, say, say_json

if TYPE_CHECKING:
    from perdure.client import Event, Execution, Run

WaitOption = Annotated[
    bool, typer.Option(help="Stay while it waits for a person, a signal or a timer; or exit 3.")
]
_EXITS = {"completed": Exit.OK, "failed": Exit.FAILED, "cancelled": Exit.CANCELLED}


def follow(run: "Run[Any]", *, as_text: bool, wait: bool, as_json: bool) -> NoReturn:
    ticker = Ticker()
    begun = set[tuple[str | None, str]]()
    ticker.line("execution", run.id)
    try:
        for update in run.stream(until_waiting=not wait):
            if not as_json:
                _show(update.event, ticker, begun, as_text)
    except KeyboardInterrupt:
        ticker.line("still going", f"to stop it, run `perdure executions cancel {run.id}`")
        raise
    finally:
        ticker.end()
    execution = run.get()
    if as_json:
        say_json(execution)
    else:
        _report(execution, is_on_screen=as_text and sys.stdout.isatty() and sys.stderr.isatty())
    raise typer.Exit(_EXITS.get(execution.status, Exit.WAITING))


def _show(
    event: "Event", ticker: Ticker, begun: set[tuple[str | None, str]], as_text: bool
) -> None:
    """`begun` holds the string fields that are being shown as they are written."""
    if not getattr(event, "answer", True):
        return
    if event.type == "text.delta" and as_text:
        ticker.write("text", event.delta)
    elif event.type == "field.delta" and not as_text:
        begun.add((event.step, event.path))
        ticker.write(event.path, event.delta)
    elif event.type == "field.done" and not as_text:
        if (event.step, event.path) in begun:
            begun.remove((event.step, event.path))
        elif not (event.value and isinstance(event.value, dict | list)):
            ticker.line(event.path, preview(event.value, None))
    elif told := narrate(dict(event)):
        ticker.line(*told)


def _report(execution: "Execution", is_on_screen: bool) -> None:
    if execution.status == "cancelled":
        fail("cancelled", "The execution was cancelled.", False, Exit.CANCELLED)
    if error := execution.error:
        fail(error.code, f"{error.code}: {error.message}", False)
    if execution.data is not None:
        say_json(execution.data)
    elif execution.status == "completed" and not is_on_screen:
        say(execution.text or "")
