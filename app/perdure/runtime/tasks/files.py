"""What the host does with files so that no model has to: showing small ones, and storing new ones.

It makes ordinary calls, so that the policies and the guards hold as they do for a worker.

    files               the workspace's files as the task found them
    files/read/N        the Nth that is shown
    ATTEMPT/write/N     the Nth file that a worker handed over, and under `replaces`, what was there
"""

from collections.abc import Sequence
from functools import partial

from perdure.core.backoff import retry_on_outage
from perdure.core.codec import Json
from perdure.core.errors import NotFound
from perdure.core.records import ActionRecord
from perdure.runtime.agent.attachments import TextFile
from perdure.runtime.agent.toolset import AgentToolset
from perdure.runtime.tasks import ledger
from perdure.runtime.tasks.board import Board, UnshownFiles
from perdure.runtime.tasks.ledger import Evidence
from perdure.runtime.tasks.state import TaskState
from perdure.runtime.workspace.contents import ARTIFACTS
from perdure.runtime.workspace.names import check_path
from perdure.runtime.workspace.queries import Grep

SHOWN_CHARS = 12_000
"""Of all the files that are shown, and at most a quarter of what the window has room for."""
MAX_NAMED = 30
"""Of a workspace with more files, none is shown or named."""
_GIVEN = "given"


async def read_small_files(task: TaskState) -> tuple[list[Evidence], UnshownFiles]:
    """Read the files that fit in a prompt, smallest first, and say what else there is."""
    name = f"{task.scope.prefix}files"
    await task.journal.load([name])
    found = await task.run.step(name, partial(retry_on_outage, partial(_list_files, task)))
    toolset = _open_toolset(task)
    shown: list[Evidence] = []
    unshown = UnshownFiles(has_more=found["has_more"])
    room = found["room"]
    for number, (path, size) in enumerate(found["files"], 1):
        result = None
        if size <= room:
            reading = task.context.actions["workspace_read"]
            arguments = {"path": path, "chars": room}
            record = await toolset.call(f"{name}/read/{number}", reading, arguments)
            result = record.result if record.status == "success" else None
        if isinstance(result, dict) and result.get("next_offset") is None:
            room -= len(result["text"])
            [evidence] = ledger.build_from_call(record, record.id, is_atomic=False)
            own = {"id": f"{_GIVEN}.{len(shown) + 1}", "title": path}
            shown.append(evidence.model_copy(update=own))
        else:
            unshown.paths.append(path)
    return shown, unshown


def is_shown(evidence: Evidence) -> bool:
    return evidence.id.startswith(f"{_GIVEN}.") and evidence.copy_of == evidence.title


def list_shown(board: Board) -> list[TextFile]:
    """List the files that every worker is shown, as they were when the task began."""
    return sorted(TextFile(each.title, each.body) for each in board.evidence if is_shown(each))


async def store(
    task: TaskState, name: str, handed_over: Sequence[Json]
) -> tuple[list[str], list[str]]:
    """Store the files of a report. Return their paths, and why others were not stored."""
    toolset = _open_toolset(task)
    writing = task.context.actions.get("workspace_write")
    shown = (file for file in list_shown(task.board) if file.name not in task.spec.deliverables)
    unchanged = [file._replace(text=file.text.strip()) for file in shown]
    stored = []
    problems = []
    for number, file in enumerate(handed_over, 1):
        step = f"{task.scope.prefix}{name}/write/{number}"
        try:
            path = _resolve_path(file.get("path", ""), task.spec.deliverables)
        except ValueError as error:
            problems.append(f"{file.get('path')!r} is no valid path: {error}")
            continue
        if TextFile(path, file["content"].strip()) in unchanged:
            continue
        find = partial(retry_on_outage, partial(_find_replaceable, task, path))
        arguments = {"path": path, "content": file["content"]}
        if sha256 := await task.run.step(f"{step}/replaces", find):
            arguments["expected_sha256"] = sha256
        if writing is None:
            problems.append("this task writes no files")
        elif problem := _describe_failure(await toolset.call(f"{step}/call", writing, arguments)):
            problems.append(f"{path} was not stored: {problem}")
        else:
            stored.append(path)
    return stored, problems


async def _list_files(task: TaskState) -> Json:
    """List the files by size. None may be shown if reading could ask a person, or is filtered."""
    workspace = task.context.workspace
    found = await workspace.glob("**", "", MAX_NAMED + 1)
    files = [(f.path, f.bytes) for f in found if not f.path.startswith(f"{ARTIFACTS}/")]
    toolset = _open_toolset(task)
    toolset.offer(task.context.actions["workspace_read"])
    reading = toolset.find("workspace_read")
    is_filtered = task.spec.retrieve and task.spec.retrieve.filters.written()
    if len(found) > MAX_NAMED or is_filtered or not (reading and reading.is_harmless):
        return {"files": [], "has_more": True, "room": 0}
    records = await workspace.grep(Grep(pattern=".", regex=True, sources=["records"], limit=1))
    return {
        "files": sorted(files, key=lambda file: file[1]),
        "has_more": bool(records.items),
        "room": min(SHOWN_CHARS, task.measure_room("executor") // 4),
    }


def _open_toolset(task: TaskState) -> AgentToolset:
    return AgentToolset(task.context, task.spec.policy, task.scope.hooks)


def _resolve_path(written: str, deliverables: Sequence[str]) -> str:
    """Return the path that is meant. Raises ValueError."""
    path = written.strip().removeprefix("./").removeprefix("/")
    if path not in deliverables:
        name = path.rpartition("/")[2].casefold()
        alike = [each for each in deliverables if name in ("", each.rpartition("/")[2].casefold())]
        path = alike[0] if len(alike) == 1 else path
    return check_path(path)


async def _find_replaceable(task: TaskState, path: str) -> str | None:
    """Return the digest of a file that may be replaced: a deliverable, or the task's own work."""
    try:
        file, _ = await task.context.workspace.read(path, 0)
    except NotFound:
        return None
    return file.sha256 if path in task.spec.deliverables or task.wrote(file) else None


def _describe_failure(record: ActionRecord) -> str | None:
    return record.error.message if record.error else None
