"""Finding the names of steps in a project's source, since nothing registers them."""

import ast
import re
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from perdure.core.errors import describe_unknown
from perdure.testing.errors import HarnessError

_UNDO = "undo"
"""The name of the step that calls an `undo` function."""


def require_step(
    name: str, handlers: Iterable[str], functions: Iterable[Callable[..., object]]
) -> None:
    """Raise HarnessError unless a handler has the name, or the code near the functions uses it."""
    known = {_UNDO, *handlers}
    for file in _list_source_files(functions):
        for written in _find_written_names(file):
            if isinstance(written, ast.Constant):
                known.add(str(written.value))
            elif isinstance(written, ast.JoinedStr) and _could_format(written, name):
                return
    if name not in known:
        advice = "If the code computes that name, pass check=False."
        raise HarnessError(f"{describe_unknown('step', name, known)} {advice}")


def _list_source_files(functions: Iterable[Callable[..., object]]) -> set[str]:
    """List the imported files of each function's package, or else those under its folder."""
    folders: set[str] = set()
    for function in functions:
        top = sys.modules.get(function.__module__.partition(".")[0])
        file = getattr(top, "__file__", None)
        folders.update(getattr(top, "__path__", [str(Path(file).parent)] if file else []))
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    return {
        file
        for file in files
        for folder in folders
        if isinstance(file, str) and file.startswith(folder) and file.endswith(".py")
        if "site-packages" not in file.removeprefix(folder)
    }


@cache
def _find_written_names(file: str) -> list[ast.expr]:
    """Return the first argument of each call of a method that is named `step`."""
    try:
        source = Path(file).read_bytes()
    except OSError:
        return []
    nodes = ast.walk(ast.parse(source)) if b".step(" in source else ()
    return [
        node.args[0]
        for node in nodes
        if isinstance(node, ast.Call) and node.args and getattr(node.func, "attr", None) == "step"
    ]


def _could_format(template: ast.JoinedStr, name: str) -> bool:
    parts = (
        re.escape(str(part.value)) if isinstance(part, ast.Constant) else ".*"
        for part in template.values
    )
    return re.fullmatch("".join(parts), name) is not None
