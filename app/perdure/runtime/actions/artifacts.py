"""Results too large for a prompt, and binary ones. They become files in the workspace."""

import hashlib
import mimetypes
from itertools import islice

from pydantic import Field

from perdure.core import codec
from perdure.core.backoff import retry_on_outage
from perdure.core.codec import Json
from perdure.core.errors import Refusal, Unavailable
from perdure.core.models import StrictModel, read_as
from perdure.core.records import ActionRecord, Artifact
from perdure.core.redaction import redacted
from perdure.core.schemas.validation import schema_for_model
from perdure.runtime.actions.action import Action, ActionFailed, ActionSpec, CallContext, NotSent
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.workspace.contents import ARTIFACTS, Precondition

READER = "read_artifact"
DIGEST_CHARS = 4000
DIGEST_ITEMS = 5
DIGEST_KEYS = 40
SMALLEST_SHARE = 80
MAX_READ_BYTES = 64 << 20


def folder_of(execution_id: str) -> str:
    return f"{ARTIFACTS}/{execution_id}/"


async def keep(action_context: ActionContext, content: bytes, media_type: str) -> Artifact:
    """Stored when the call's record is. Raises ActionFailed."""
    suffix = mimetypes.guess_extension(media_type.partition(";")[0]) or ".bin"
    name = f"{action_context.record.id}-{len(action_context.artifacts) + 1}{suffix}"
    path = folder_of(action_context.execution_id) + name
    scope = {"execution": action_context.execution_id}
    digest = hashlib.sha256(content).hexdigest()
    artifact = Artifact(path=path, media_type=media_type, bytes=len(content), sha256=digest)
    action_context.artifacts.append(artifact)

    async def store(transaction: object) -> dict[str, Json]:
        try:
            await staged(transaction)
        except Refusal:  # the call has had its effect, so it must not fail for this
            action_context.artifacts.remove(artifact)
        return {}

    try:
        staged = await retry_on_outage(
            lambda: action_context.workspace.stage_file(
                path, content, Precondition(), action_context.source, scope
            )
        )
        action_context.changes.append(store)
    except Refusal:
        action_context.artifacts.remove(artifact)
    return artifact


async def digested(
    action_context: ActionContext, record: ActionRecord, most_chars: int
) -> ActionRecord:
    if len(codec.as_text(record.result)) <= most_chars:
        return record
    result = redacted(record).result
    content = codec.as_text(result).encode(errors="replace")
    media_type = "text/plain" if isinstance(result, str) else "application/json"
    artifact = await keep(action_context, content, media_type)
    digest = {
        "note": f"The result is large, so this is a digest. Use {READER} for more of it.",
        "artifact": artifact.path,
        "bytes": artifact.bytes,
        "digest": _shrunk(result, min(DIGEST_CHARS, most_chars)),
    }
    return record.model_copy(update={"result": digest})


def _shrunk(value: Json, chars: int) -> Json:
    """It keeps its shape and its small values."""
    if len(text := codec.as_text(value)) <= chars:
        return value
    if chars < 2 * SMALLEST_SHARE or not isinstance(value, dict | list):
        head = text[: chars * 2 // 3]
        tail = text[len(text) - chars // 3 :]
        return f"{head} [… {len(text) - len(head) - len(tail)} characters …] {tail}"
    if isinstance(value, list):
        first = value[: min(DIGEST_ITEMS, chars // SMALLEST_SHARE)]
        rest = [f"[… {len(value) - len(first)} more items]"] * (len(value) > len(first))
        return [_shrunk(item, chars // len(first)) for item in first] + rest
    kept = dict(islice(value.items(), min(DIGEST_KEYS, chars // SMALLEST_SHARE)))
    large = sum(len(codec.as_text(child)) > SMALLEST_SHARE for child in kept.values())
    share = max(SMALLEST_SHARE, chars // max(large, 1) - SMALLEST_SHARE)
    more = {"…": f"{len(value) - len(kept)} more keys"} if len(value) > len(kept) else {}
    return {key[:SMALLEST_SHARE]: _shrunk(child, share) for key, child in kept.items()} | more


class _Read(StrictModel):
    path: str
    offset: int = Field(0, ge=0, description="In characters.")
    chars: int = Field(10_000, ge=1, le=50_000)
    find: str | None = Field(None, description="Start just before this text, at or after offset.")


async def _read(arguments: dict[str, Json], context: CallContext) -> Json:
    try:
        asked = read_as(_Read, arguments)
        folder = folder_of(context.execution_id)
        path = asked.path if "/" in asked.path else folder + asked.path
        if not path.startswith(folder) or "\0" in path:
            raise ActionFailed("That is not one of this execution's artifacts.")
        _, content = await context.action_context.workspace.read(path, MAX_READ_BYTES)
        text = (content or b"\xff").decode()
        start = asked.offset
    except Refusal as refusal:
        raise ActionFailed(refusal.message) from None
    except Unavailable as error:
        raise NotSent(error.message) from None
    except UnicodeError:
        raise ActionFailed("That artifact is not text.") from None
    if asked.find:
        if (found := text.find(asked.find, start)) < 0:
            raise ActionFailed("The artifact does not hold that text, from that offset on.")
        start = max(start, found - min(200, asked.chars // 4))
    end = start + asked.chars
    return {
        "offset": start,
        "text": text[start:end],
        "next_offset": end if end < len(text) else None,
    }


READ_ARTIFACT = Action(
    ActionSpec(
        kind="workspace",
        description="Read more of a result that was too large to show.",
        parameters=schema_for_model(_Read),
        effect="read",
        max_result_chars=None,
    ),
    _read,
)
