"""`perdure export` and `perdure replay`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from perdure.cli.remote.connecting import UrlOption, open_client
from perdure.cli.terminal import AsJson, Exit, echo, echo_json, escape_controls, fail, preview
from perdure.core.errors import Invalid, StartupError

if TYPE_CHECKING:
    from perdure.runtime.recording.export import ExecutionExport
    from perdure.runtime.replay import ReplayReport

app = typer.Typer()

_ASPECTS = {
    "verdict": "the answer is judged differently",
    "call": "the call would be different",
    "result": "the step gives another result",
    "step": "the flow takes another course",
    "board": "the task's board changes differently",
    "outcome": "it ends differently",
    "new": "a step would run that the file does not have",
    "code": "the code no longer fits the run",
    "unused": "a step of the file would not run",
}


@app.command()
def export(
    id: str,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new file. Default: standard output.")
    ] = None,
    redact: Annotated[
        Literal["none", "marked", "content"],
        typer.Option(help="marked: what actions mark. content: all but names, times and usage."),
    ] = "none",
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Save an execution as one file, for `replay`."""
    import json

    from perdure.client.connection import build_path

    with open_client(url, as_json) as client:
        document = client.send("GET", build_path("executions", id, "export"), redact=redact)
    if output is None:
        echo_json(document)
        return
    try:
        with open(output, "x", encoding="utf-8", opener=_open_privately) as file:
            print(escape_controls(json.dumps(document, indent=2, ensure_ascii=False)), file=file)
    except OSError as error:
        fail("not_written", f"Cannot write {output}: {error.strerror}.", as_json)
    if as_json:
        echo_json({"file": str(output)})
    else:
        echo(f"Wrote {output}.")


@app.command()
def replay(
    file: Annotated[Path, typer.Argument(help="From `perdure export`; - is standard input.")],
    plugin: Annotated[
        list[str] | None,
        typer.Option(help="A module with validators or workflows, installed or here. Repeatable."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run an export again offline. Exit with 1 if today's code differs, 2 if it cannot be run."""
    import asyncio

    from perdure.plugins import load_plugins
    from perdure.runtime import replay

    try:
        export = _read(file)
        code = load_plugins(plugin or [], Path.cwd())
        workflows = code.group_workflows()
        report = asyncio.run(replay.replay(export, code.validators, code.handlers, workflows))
    except OSError as error:
        fail("unreadable", f"Cannot read {file}: {error.strerror}.", as_json, Exit.USAGE)
    except (Invalid, StartupError) as error:
        fail("not_replayable", f"{file}: {error}", as_json, Exit.USAGE)
    if as_json:
        echo_json(report)
    else:
        _print_report(report, export)
    raise typer.Exit(Exit.FAILED if report.differences else Exit.OK)


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _read(file: Path) -> "ExecutionExport":
    from perdure.core import codec
    from perdure.core.text import decode_document
    from perdure.runtime.recording.export import read_export

    try:
        data = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
        return read_export(codec.loads(decode_document(data)))
    except ValueError as error:
        raise Invalid(f"It is not valid JSON: {error}.") from None


def _print_report(report: "ReplayReport", export: "ExecutionExport") -> None:
    for each in report.differences:
        echo(f"{preview(each.step or report.execution_id)}: {_ASPECTS[each.aspect]}")
        if each.aspect not in ("new", "unused"):
            echo(f"  recorded: {preview(each.recorded, 600)}")
            echo(f"  replayed: {preview(each.replayed, 600)}")
    if report.differences and export.redaction != "none":
        echo("The file is redacted, which may itself be the cause.")
    echo(
        f"Differences: {len(report.differences)}. Replies and calls replayed: {report.steps}. "
        f"The execution was {report.status} when it was exported."
    )
