"""Results too large for a prompt, and binary ones. They become files in the workspace."""

import hashlib
from functools import partial
from itertools import islice

from pydantic import Field

from perdure.core import codec
from perdure.core.backoff import retry_on_outage
from perdure.core.codec import Json
from perdure.core.errors import Refusal, Unavailable
from perdure.core.models import StrictModel, read_as
from perdure.core.records import ActionRecord, Artifact
from perdure.core.redaction import redact
from perdure.core.schemas.validation import schema_for_model
from perdure.core.text import read_text
from perdure.core.threads import in_thread
from perdure.runtime.actions.action import Action, ActionFailed, ActionSpec, CallContext, NotSent
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.workspace.contents import ARTIFACTS, Precondition
from perdure.runtime.workspace.formats import choose_suffix

READ_ARTIFACT_NAME = "read_artifact"
DIGEST_CHARS = 4000
DIGEST_ITEMS = 5
DIGEST_KEYS = 40
SMALLEST_SHARE = 80
MAX_READ_BYTES = 64 << 20


def get_artifact_folder(execution_id: str) -> str:
    """Return the workspace folder that holds an execution's artifacts."""
    return f"{ARTIFACTS}/{execution_id}/"


async def stage_artifact(
    action_context: ActionContext, content: bytes, media_type: str
) -> Artifact:
    """Stage the content as an artifact, to be stored with the call's record.

    Raises ActionFailed.
    """
    suffix = choose_suffix(media_type) or ".bin"
    name = f"{action_context.record.id}-{len(action_context.artifacts) + 1}{suffix}"
    path = get_artifact_folder(action_context.execution_id) + name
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


async def digest_result(
    action_context: ActionContext, record: ActionRecord, max_chars: int
) -> ActionRecord:
    """Replace a record's result, if it is too long, with a digest and an artifact."""
    if len(codec.as_text(record.result)) <= max_chars:
        return record
    result = redact(record).result
    content = codec.as_text(result).encode(errors="replace")
    media_type = "text/plain" if isinstance(result, str) else "application/json"
    artifact = await stage_artifact(action_context, content, media_type)
    note = f"The result is large, so this is a digest. Use {READ_ARTIFACT_NAME} for more of it."
    digest = {
        "note": note,
        "artifact": artifact.path,
        "bytes": artifact.bytes,
        "digest": _shrink(result, min(DIGEST_CHARS, max_chars)),
    }
    return record.model_copy(update={"result": digest})


def _shrink(value: Json, chars: int) -> Json:
    """Cut a value to about so many characters, keeping its shape and its small values."""
    text = codec.as_text(value)
    if len(text) <= chars:
        return value
    if chars < 2 * SMALLEST_SHARE or not isinstance(value, dict | list):
        head = text[: chars * 2 // 3]
        tail = text[len(text) - chars // 3 :]
        return f"{head} [… {len(text) - len(head) - len(tail)} characters …] {tail}"
    if isinstance(value, list):
        first = value[: min(DIGEST_ITEMS, chars // SMALLEST_SHARE)]
        items = [_shrink(item, chars // len(first)) for item in first]
        if len(value) > len(first):
            items.append(f"[… {len(value) - len(first)} more items]")
        return items
    kept = dict(islice(value.items(), min(DIGEST_KEYS, chars // SMALLEST_SHARE)))
    large = sum(len(codec.as_text(child)) > SMALLEST_SHARE for child in kept.values())
    share = max(SMALLEST_SHARE, chars // max(large, 1) - SMALLEST_SHARE)
    more = {"…": f"{len(value) - len(kept)} more keys"} if len(value) > len(kept) else {}
    return {key[:SMALLEST_SHARE]: _shrink(child, share) for key, child in kept.items()} | more


class _ReadArtifact(StrictModel):
    path: str
    offset: int = Field(0, ge=0, description="In characters.")
    chars: int = Field(10_000, ge=1, le=50_000)
    find: str | None = Field(None, description="Start just before this text, at or after offset.")


async def _read_artifact(arguments: dict[str, Json], context: CallContext) -> Json:
    try:
        request = read_as(_ReadArtifact, arguments)
        folder = get_artifact_folder(context.execution_id)
        path = request.path if "/" in request.path else folder + request.path
        if not path.startswith(folder) or "\0" in path:
            raise ActionFailed("That is not one of this execution's artifacts.")
        _, content = await context.action_context.workspace.read(path, MAX_READ_BYTES)
        start = request.offset
    except Refusal as refusal:
        raise ActionFailed(refusal.message) from None
    except Unavailable as error:
        raise NotSent(error.message) from None
    file = await in_thread(partial(read_text, content)) if content else None
    if file is None:
        raise ActionFailed("That artifact is not text.")
    text = file.restore_newlines(file.text)
    if request.find:
        found = text.find(request.find, start)
        if found < 0:
            raise ActionFailed("The artifact does not hold that text, from that offset on.")
        start = max(start, found - min(200, request.chars // 4))
    end = start + request.chars
    return {
        "offset": start,
        "text": text[start:end],
        "next_offset": end if end < len(text) else None,
    }


READ_ARTIFACT = Action(
    ActionSpec(
        kind="workspace",
        description="Read more of a result that was too large to show.",
        parameters=schema_for_model(_ReadArtifact),
        effect="read",
        max_result_chars=None,
    ),
    _read_artifact,
)
