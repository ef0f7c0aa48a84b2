"""`perdure workspaces`"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.cli.remote.connecting import PATIENT_RETRIES, LimitOption, UrlOption, open_client
from perdure.cli.terminal import AsJson, Exit, echo, echo_json, echo_table, preview

if TYPE_CHECKING:
    import rich.progress

    from perdure.client import FolderCopy, Passage, Progress, WorkspaceFile

app = typer.Typer(help="Copy folders in and out, and search them.", no_args_is_help=True)

FolderOption = Annotated[str, typer.Option(help="A folder in the workspace. Default: all of it.")]


@app.command("list")
def list_workspaces(
    limit: LimitOption = 100, url: UrlOption = None, as_json: AsJson = False
) -> None:
    """List workspaces by name."""
    with open_client(url, as_json) as client:
        found = client.workspaces(limit=limit)
    if as_json:
        return echo_json(found)
    rows = [(each.name, f"{each.created_at:%Y-%m-%d %H:%M}") for each in found]
    return echo_table(("NAME", "CREATED"), rows)


@app.command()
def files(
    name: str,
    folder: FolderOption = "",
    limit: LimitOption = 100,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """List a workspace's files, with how much of each can be searched."""
    with open_client(url, as_json) as client:
        found = client.workspace(name).files.list(folder=folder, limit=limit)
    if as_json:
        return echo_json(found)
    rows = [(f.path, f.bytes, f.extraction.status, f.extraction.reason) for f in found]
    return echo_table(("PATH", "BYTES", "TEXT", "REASON"), rows)


@app.command()
def upload(
    name: str,
    local: Annotated[Path, typer.Argument(help="The folder whose files are copied.")],
    folder: FolderOption = "",
    tag: Annotated[list[str] | None, typer.Option(help="For every file. Repeatable.")] = None,
    hidden: Annotated[bool, typer.Option("--hidden", help="Copy hidden files too.")] = False,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Copy a local folder into a workspace. Files that are there already are not sent again."""
    with open_client(url, as_json, PATIENT_RETRIES) as client:
        stored = client.workspace(name).files
        result = _copy(partial(stored.upload_folder, local, folder, tags=tag, hidden=hidden))
    if not as_json:
        _echo_unread([*result.copied, *result.unchanged])
    _report(result, as_json)


@app.command()
def download(
    name: str,
    local: Annotated[Path, typer.Argument(help="The folder that the files are written to.")],
    folder: FolderOption = "",
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Copy a workspace's files to a local folder, replacing those that differ."""
    with open_client(url, as_json, PATIENT_RETRIES) as client:
        stored = client.workspace(name).files
        if not stored.list(folder=folder, limit=1):
            place = f" in the folder {folder!r}" if folder else ""
            raise ValueError(f"The workspace {name!r} has no files{place}.")
        result = _copy(partial(stored.download_folder, local, folder))
    _report(result, as_json)


@app.command()
def search(
    name: str, query: str, limit: LimitOption = 10, url: UrlOption = None, as_json: AsJson = False
) -> None:
    """Show the passages that best match a query, and where they are."""
    with open_client(url, as_json) as client:
        found = client.workspace(name).retrieve(query, limit=limit)
    if as_json:
        return echo_json(found)
    rows = [(each.path or each.id, _describe_place(each), each.snippet) for each in found.items]
    return echo_table(("SOURCE", "PLACE", "TEXT"), rows)


@app.command()
def reread(
    names: Annotated[list[str] | None, typer.Argument(help="Default: every workspace.")] = None,
    url: UrlOption = None,
    as_json: AsJson = False,
) -> None:
    """Extract the text of stored files again, after an upgrade or with a new reader."""
    from perdure.client import Refused

    read: dict[str, WorkspaceFile] = {}
    failed: dict[str, str] = {}
    with open_client(url, as_json, PATIENT_RETRIES) as client, _make_bar() as bar:
        for name in names or ():
            client.workspace(name).get()  # refuses a name that is misspelt
        names = names or [each.name for each in client.workspaces(limit=None)]
        found = {name: client.workspace(name).files.list(limit=None) for name in names}
        paths = [(name, file.path) for name in found for file in found[name]]
        paths = [(name, path) for name, path in paths if not path.startswith(".artifacts/")]
        for name, path in bar.track(paths, description="Reading"):
            try:
                read[f"{name}/{path}"] = client.workspace(name).files.reread(path)
            except Refused as refusal:
                if refusal.status not in (404, 409):
                    raise
                failed[f"{name}/{path}"] = refusal.message
    if as_json:
        echo_json({"read": read, "failed": failed})
    else:
        _echo_unread([file.model_copy(update={"path": path}) for path, file in read.items()])
        _echo_failures(failed)
        echo(f"Read {len(read)}, failed {len(failed)}.")
    raise typer.Exit(Exit.FAILED if failed else Exit.OK)


def _make_bar() -> "rich.progress.Progress":
    """Return a progress bar on standard error, which only a terminal shows."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


def _copy(copy: Callable[..., "FolderCopy"]) -> "FolderCopy":
    from perdure.client import CopyFailed

    with _make_bar() as bar:
        task = bar.add_task("Comparing", total=None)

        def show(progress: "Progress") -> None:
            done = f"{progress.files} of {progress.total_files} files"
            bar.update(task, description=done, completed=progress.bytes, total=progress.total_bytes)

        try:
            return copy(on_progress=show)
        except CopyFailed as error:
            return error.result
        except OSError as error:
            raise ValueError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _report(result: "FolderCopy", as_json: bool) -> None:
    outcomes: dict[str, Any] = vars(result)
    if as_json:
        echo_json(outcomes)
    else:
        for path in result.skipped:
            echo(f"skipped: {preview(path, None)}")
        _echo_failures(result.failed)
        counts = ", ".join(f"{outcome} {len(each)}" for outcome, each in outcomes.items())
        echo(f"{counts.capitalize()}.")
    raise typer.Exit(Exit.FAILED if result.failed else Exit.OK)


def _echo_unread(stored: Sequence["WorkspaceFile"]) -> None:
    """Name the files whose text cannot all be searched."""
    labels = {"partial": "partly read", "none": "not read"}
    for file in stored:
        if label := labels.get(file.extraction.status):
            echo(f"{label}: {file.path}: {preview(file.extraction.reason, None)}")


def _echo_failures(failed: dict[str, str]) -> None:
    for path, reason in sorted(failed.items()):
        echo(f"failed: {preview(path, None)}: {preview(reason, None)}")


def _describe_place(passage: "Passage") -> str:
    places = {"page": passage.page, "sheet": passage.sheet, "slide": passage.slide}
    line = f"line {passage.snippet_line or passage.line}"
    return next((f"{kind} {name}" for kind, name in places.items() if name), line)
