"""Showing an execution: progress on standard error, and its result on standard output."""

import sys
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from perdure.cli.narration import describe_event
from perdure.cli.terminal import Exit, ProgressPrinter, echo, echo_json, fail, preview

if TYPE_CHECKING:
    from perdure.client import Event, Execution, Run

WaitOption = Annotated[
    bool, typer.Option(help="Stay while it waits for a person, a signal or a timer; or exit 3.")
]
_EXITS = {"completed": Exit.OK, "failed": Exit.FAILED, "cancelled": Exit.CANCELLED}


def follow(run: "Run[Any]", *, as_text: bool, wait: bool, as_json: bool) -> NoReturn:
    progress = ProgressPrinter()
    begun: set[tuple[str | None, str]] = set()
    progress.write_line("execution", run.id)
    try:
        for update in run.stream(until_waiting=not wait):
            if not as_json:
                _show(update.event, progress, begun, as_text)
    except KeyboardInterrupt:
        progress.write_line("still going", f"to stop it, run `perdure executions cancel {run.id}`")
        raise
    finally:
        progress.end()
    execution = run.get()
    if as_json:
        echo_json(execution)
    else:
        _report(execution, is_on_screen=as_text and sys.stdout.isatty() and sys.stderr.isatty())
    raise typer.Exit(_EXITS.get(execution.status, Exit.WAITING))


def _show(
    event: "Event", progress: ProgressPrinter, begun: set[tuple[str | None, str]], as_text: bool
) -> None:
    """Show one event. `begun` holds the string fields that are being shown as they are written."""
    if not getattr(event, "answer", True):
        return
    if event.type == "text.delta" and as_text:
        progress.write("text", event.delta)
    elif event.type == "field.delta" and not as_text:
        begun.add((event.step, event.path))
        progress.write(event.path, event.delta)
    elif event.type == "field.done" and not as_text:
        if (event.step, event.path) in begun:
            begun.remove((event.step, event.path))
        elif not (event.value and isinstance(event.value, dict | list)):
            progress.write_line(event.path, preview(event.value, None))
    elif description := describe_event(dict(event)):
        progress.write_line(*description)


def _report(execution: "Execution", is_on_screen: bool) -> None:
    if execution.status == "cancelled":
        fail("cancelled", "The execution was cancelled.", False, Exit.CANCELLED)
    if error := execution.error:
        fail(error.code, f"{error.code}: {error.message}", False)
    if execution.data is not None:
        echo_json(execution.data)
    elif execution.status == "completed" and not is_on_screen:
        echo(execution.text or "")
