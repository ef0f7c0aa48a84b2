"""A remote agent's task or message as an action's result. The SDK checks their shape."""

from collections.abc import Sequence

from a2a.types import Message, Part, Task, TaskState
from google.protobuf.json_format import ParseDict, ParseError

from perdure.core.codec import Json
from perdure.runtime.actions.action import ActionFailed, OutcomeUnknown
from perdure.runtime.actions.artifacts import stage_artifact
from perdure.runtime.actions.context import ActionContext

UNDER_WAY = ("TASK_STATE_SUBMITTED", "TASK_STATE_WORKING")
_FAILED = ("failed", "canceled", "rejected")


def check_task(task: Json) -> Json:
    """Return a task with its state spelled out. Raises OutcomeUnknown if it is none."""
    parsed = _parse(task, Task())
    state = parsed.status.state
    if not (parsed.id and state and state in TaskState.values()):
        raise OutcomeUnknown("The agent's task has no id, or no state of A2A 1.0.")
    status = task["status"] | {"state": TaskState.Name(state)}
    return task | {"status": status, "contextId": parsed.context_id}


async def read_message(message: Json, action_context: ActionContext) -> Json:
    context_id = _parse(message, Message()).context_id
    said = await _read_parts(_list_parts(message), action_context)
    return {"status": "completed"} | said | ({"context_id": context_id} if context_id else {})


async def read_task(task: Json, action_context: ActionContext) -> Json:
    """Read a task that has ended, or asks for something. Raises ActionFailed."""
    status = task["status"]["state"].removeprefix("TASK_STATE_").lower()
    parts = []
    for artifact in task.get("artifacts") or ():
        parts += _join_texts(_list_parts(artifact))
    parts += _list_parts(task["status"].get("message") or {})
    said = await _read_parts(parts, action_context)
    if status in _FAILED:
        raise ActionFailed(f"The agent's task is {status}. {said.get('text', '')[:2000]}".strip())
    ids = {"task_id": task["id"], "context_id": task["contextId"]}
    return {"status": status} | said | {name: id for name, id in ids.items() if id}


def _list_parts(holder: Json) -> list[Json]:
    """List a message's or an artifact's parts. The SDK lets a text or a list pass for an object."""
    parts = holder.get("parts") or [] if isinstance(holder, dict) else [holder]
    if not all(isinstance(each, dict) for each in (holder, *parts)):
        raise OutcomeUnknown("The agent's reply is not one of A2A 1.0: a part is no object.")
    return parts


def _join_texts(parts: Sequence[Json]) -> list[Json]:
    """Join an artifact's text, which a streaming agent stores piece by piece."""
    text = "".join(part.get("text") or "" for part in parts)
    return [{"text": text}, *(part for part in parts if not part.get("text"))]


async def _read_parts(parts: Sequence[Json], action_context: ActionContext) -> dict[str, Json]:
    files = []
    for written in parts:
        part = _parse(written, Part())
        about = {"name": part.filename, "media_type": part.media_type}
        if part.raw:
            media_type = part.media_type or "application/octet-stream"
            artifact = await stage_artifact(action_context, part.raw, media_type)
            files.append(about | {"artifact": artifact.path})
        elif part.url:
            files.append(about | {"url": part.url})
    data = [part["data"] for part in parts if part.get("data") is not None]
    said = {
        "text": "\n\n".join(part["text"] for part in parts if part.get("text")),
        "data": data[0] if len(data) == 1 else data,
        "files": files,
    }
    return {name: value for name, value in said.items() if value not in ("", [])}


def _parse(written: Json, kind: Json) -> Json:
    try:
        if isinstance(written, dict):
            return ParseDict(written, kind, ignore_unknown_fields=True)
        cause = "it is no object"
    except (ParseError, TypeError, ValueError, OverflowError) as error:
        cause = str(error)[:300]
    raise OutcomeUnknown(f"The agent's reply is not one of A2A 1.0: {cause}")
