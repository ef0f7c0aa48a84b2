"""The text by which an execution is found, and a query in the same form."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

from pydantic_core import from_json

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.records import ActionRecord, InboxItem
from perdure.core.redaction import redact
from perdure.core.spaces import INVISIBLE
from perdure.core.users import get_session_name
from perdure.features.history.store import EncodedRecords, IndexSourceRow

PART_CHARS = 32_000
"""How much of each field is searched."""
RESULT_CHARS = 4000
"""And of each action's result."""
MAX_CHARS = 400_000
_ASKED = ("goal", "input", "info")
_SURROGATE = re.compile(r"\\ud[89a-f][0-9a-f]{2}")
"""As JSON escapes one. The reader of partial JSON refuses those that stand alone."""


def collect_words(row: IndexSourceRow, records: EncodedRecords) -> str:
    """Join an execution's own text: not the prompts and actions that its agent's runs all share."""
    plan = parse_head(row["plan"])
    outcome = parse_head(row["outcome"])
    session = row["session"] and get_session_name(row["session"])
    own: list[Json] = [row["id"], row["agent"], row["flow"], row["workflow"], row["user_id"]]
    own += [session, parse_head(row["metadata"]), plan.get("context")]
    request = plan.get("request", {})
    own += map(request.get, _ASKED)
    own += map(outcome.get, ("text", "data", "error"))
    calls = [redact(ActionRecord(**codec.loads(encoded))) for encoded in records.calls]
    items = [redact(InboxItem(**codec.loads(encoded))) for encoded in records.items]
    own += ([call.action, call.arguments] for call in calls)
    own += (codec.loads(encoded).get("value") for encoded in records.signals)
    for item in items:
        own += [item.prompt, item.reason]
        if item.action is None:  # or else its call's record has these
            own += [item.arguments, item.value]
    own += (message.get("content") for message in reversed(request.get("history", ())))
    parts = [
        *_encode_parts(own, PART_CHARS),
        *_encode_parts((call.result for call in calls), RESULT_CHARS),
    ]
    return _fold("\n".join(dict.fromkeys(parts))[:MAX_CHARS])


def encode_query(text: str) -> str:
    """Return what the words of a matching execution hold."""
    return _fold(codec.dumps(text.strip())[1:-1]).strip()


def find_subject(plan: str) -> str:
    """Return the goal in an encoded plan, or else the input."""
    request = parse_head(plan).get("request", {})
    asked = [request.get("goal"), request.get("input")]
    return next((codec.as_text(part) for part in asked if part is not None), "")


def parse_head(encoded: str | None) -> dict[str, Json]:
    """Parse an object as far as it goes, since it may have been cut short."""
    head: dict[str, Json] = {}
    try:
        head = codec.loads(encoded or "{}")
    except ValueError:
        with suppress(ValueError):
            whole = _SURROGATE.sub(r"\\ufffd", encoded or "")
            head = from_json(whole, allow_partial="trailing-strings")
    return head


def _fold(text: str) -> str:
    """Make alike what reads alike, since a number that is pasted from an email brings its marks."""
    return unicodedata.normalize("NFKC", INVISIBLE.sub("", text)).casefold()


def _encode_parts(parts: Iterable[Json], chars: int) -> list[str]:
    return [codec.dumps(part)[:chars] for part in parts if part not in (None, {}, [])]
