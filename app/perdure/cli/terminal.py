"""Writing to a terminal. What a model or a tool wrote must never be able to drive it."""

import json
import re
import sys
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

# Controls but tab and newline; line separators and bidirectional overrides; lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
PREVIEW_CHARS = 200

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document, errors too.")]
ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", help="YAML or JSON. Default: perdure.yaml, if there is one."),
]
DataDir = Annotated[Path | None, typer.Option(help="Holds the private database and its keys.")]


class Exit(IntEnum):
    """The commands' exit statuses."""

    OK = 0
    FAILED = 1
    USAGE = 2
    WAITING = 3
    CANCELLED = 4
    UNREACHABLE = 5


def escape_controls(text: str) -> str:
    """Escape control characters as JSON does, so that JSON stays JSON."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def preview(value: Any, most: int | None = PREVIEW_CHARS) -> str:
    """Return a value on one line, cut to `most` characters."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = escape_controls(text).replace("\n", "\\n").replace("\t", "\\t")
    return text if most is None or len(text) <= most else f"{text[:most]}…"


def echo(text: str) -> None:
    print(escape_controls(text))


def echo_json(value: Any) -> None:
    from pydantic import BaseModel

    def plain(record: Any) -> Any:
        return dict(record) if isinstance(record, BaseModel) else record.isoformat()

    echo(json.dumps(value, indent=2, ensure_ascii=False, default=plain))


def echo_table(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    cells = [headings, *([preview("-" if v is None else v, 80) for v in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        echo("  ".join(map(str.ljust, row, widths)).rstrip())


def fail(code: str, message: str, as_json: bool, status: Exit = Exit.FAILED) -> NoReturn:
    if as_json:
        echo_json({"error": {"code": code, "message": message}})
    else:
        print(f"perdure: {escape_controls(message)}", file=sys.stderr)
    raise typer.Exit(status)


class ProgressPrinter:
    """A writer of progress to standard error.

    Text is indented, so that it cannot pass for a line of ours.
    """

    def __init__(self) -> None:
        self._open: str | None = None

    def write(self, label: str, text: str) -> None:
        """Write text, going on from the last write if that had the same label."""
        if label != self._open:
            self.end()
            sys.stderr.write(f"{preview(label)}: ")
        self._open = label
        print(escape_controls(text).replace("\n", "\n    "), end="", file=sys.stderr, flush=True)

    def write_line(self, label: str, text: str) -> None:
        self.end()
        self.write(label, text)
        self.end()

    def end(self) -> None:
        if self._open is not None:
            print(file=sys.stderr)
        self._open = None
