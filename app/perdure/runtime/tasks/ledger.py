"""Evidence: what the host itself saw happen. Models cannot write it, only cite it."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.records import ActionRecord, Record
from perdure.core.redaction import redact

GUIDANCE = "guidance_"
"""How the ids of guidance's records begin. They are never evidence."""
MAX_BODY_CHARS = 24_000
MAX_ITEMS = 20
_SEARCHES = ("workspace_retrieve", "workspace_grep")
_NAME_KEYS = ("path", "id", "url")


class Evidence(Record):
    """One thing that the host saw: an input, a call's result, a passage, a file or an answer."""

    id: str
    kind: Literal["input", "action", "retrieval", "readback", "answer"]
    status: Literal["ok", "empty", "failed"]
    title: str
    names: list[str] = Field(default_factory=list, description="Paths, URLs and ids that mean it.")
    body: str = ""
    truncated: bool = False
    sha256: str = Field("", description="Of the whole body; for a readback, of the file.")
    copy_of: str | None = Field(None, description="The workspace file whose text it holds.")
    write: SkipJsonSchema[str | None] = Field(None, exclude_if=lambda write: write is None)
    """Stands for a call that may have changed the world. Never shown: it gives away a redacted
    argument to whoever can guess it."""


class Claim(Record):
    """A worker's statement, with the evidence that it cites."""

    claim: str
    evidence: list[str] = Field(default_factory=list)
    absence: bool = Field(False, description="It says that something failed, or was not found.")


def digest(*parts: Json) -> str:
    """Hash some JSON values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def build_evidence(body: str, max_chars: int = MAX_BODY_CHARS, **fields: Json) -> Evidence:
    """Build evidence of a text. It gets its id when it is entered on the board."""
    defaults = {"id": "", "status": "ok" if body.strip() else "empty", "sha256": digest(body)}
    cut = {"body": body[:max_chars], "truncated": len(body) > max_chars}
    return Evidence(**defaults | cut | fields)


def build_from_passages(items: Iterable[Json], names: Sequence[str] = ()) -> list[Evidence]:
    """Build evidence of passages, one for each source, so that a path means what was read there."""
    texts: dict[tuple[str, str | None], list[str]] = {}
    for item in items:
        if not (item.get("id") or "").startswith(GUIDANCE):
            path = item.get("path")
            texts.setdefault((path or item["id"], path), []).append(item["text"])
    return [
        build_evidence(
            "\n…\n".join(parts), kind="retrieval", title=name, names=[name, *names], copy_of=path
        )
        for (name, path), parts in list(texts.items())[:MAX_ITEMS]
    ]


def build_from_call(record: ActionRecord, call_id: str, *, is_atomic: bool) -> list[Evidence]:
    """Build the evidence that an action call gives."""
    may_have_written = record.effect == "write" and record.status in ("success", "unknown")
    write = digest(record.action, record.arguments) if may_have_written and not is_atomic else None
    names = [record.id, call_id]
    record = redact(record)
    arguments = record.arguments if isinstance(record.arguments, dict) else {}
    result = record.result if isinstance(record.result, dict) else {}
    title = f"{record.action} {codec.as_text(record.arguments)}"[:300]
    if record.action in _SEARCHES and (
        found := build_from_passages(result.get("items", ()), names)
    ):
        return found
    if record.effect == "read":  # a write's path stands for its readback
        named = (source.get(key) for source in (arguments, result) for key in _NAME_KEYS)
        names += [name for name in named if isinstance(name, str)]
    status = "ok"
    body = codec.as_text(record.result)
    if record.status != "success":
        status = "failed"
        body = f"{record.status}: {record.error.message if record.error else ''}"
    elif record.action == "workspace_read" and result.get("id", "").startswith(GUIDANCE):
        status = "failed"
        body = "Guidance is not evidence."
    elif result.get("exit_code"):
        status = "failed"
    elif record.action in _SEARCHES or (
        record.effect == "read" and record.result in (None, "", [], {})
    ):
        status = "empty"
        body = ""
    elif record.action in ("workspace_read", "browse", "read_artifact"):
        body = result.get("text", body)
    entry = build_evidence(
        body, kind="action", status=status, title=title, names=names, write=write
    )
    entry.copy_of = result.get("path") if record.action == "workspace_read" else None
    return [entry]


def resolve(reference: str, ledger: Sequence[Evidence], *, absence: bool = False) -> list[Evidence]:
    """Find the evidence that an id, a path, a URL or a call's id stands for.

    Raises ValueError if it proves nothing.
    """
    name = reference.strip().strip("[]").removeprefix("evidence ").removeprefix("./")
    found = [each for each in ledger if each.id == name]
    found = found or [each for each in ledger if name in each.names]
    if not found:
        if len(name) > 3 and any(name in each.body for each in ledger):
            raise ValueError(f"{reference!r} was only mentioned, and never read")
        known = ", ".join(each.copy_of or each.id for each in ledger[-20:]) or "nothing"
        raise ValueError(f"{reference!r} is not in the evidence, which has {known}")
    if readbacks := [each for each in found if each.kind == "readback"]:
        found = readbacks[-1:]
    if fitting := [each for each in found if (each.status != "ok") == absence]:
        return fitting
    what = "succeeded, so it shows no absence" if absence else f"is {found[-1].status}"
    raise ValueError(f"{reference!r} {what}")


def bind_claims(
    claims: Sequence[Claim], ledger: Sequence[Evidence]
) -> tuple[list[Claim], list[tuple[Claim, str]]]:
    """Return the sound claims, now citing ids alone, and the others with what is wrong."""
    sound = []
    unsound = []
    for claim in claims:
        try:
            cited = [
                e for name in claim.evidence for e in resolve(name, ledger, absence=claim.absence)
            ]
            if not cited:
                raise ValueError("it cites nothing")
        except ValueError as error:
            unsound.append((claim, str(error)))
        else:
            sound.append(
                claim.model_copy(update={"evidence": list(dict.fromkeys(e.id for e in cited))})
            )
    return sound, unsound


def format_for_prompt(ledger: Sequence[Evidence], chars: int) -> list[Json]:
    """Lay the evidence out for a prompt.

    Long bodies share what short ones leave, and with too many, the oldest go.
    """
    ledger = ledger[-max(1, chars // 400) :]
    room = chars - sum(len(each.title) + 70 for each in ledger)
    lengths = {}
    for index, each in enumerate(sorted(ledger, key=lambda e: len(e.body))):
        lengths[each.id] = min(len(each.body), max(0, room) // (len(ledger) - index))
        room -= lengths[each.id]
    return [
        {
            "id": e.id,
            "kind": e.kind,
            "status": e.status,
            "of": e.title,
            "text": e.body[: lengths[e.id]],
        }
        | ({"cut": True} if e.truncated or lengths[e.id] < len(e.body) else {})
        for e in ledger
    ]
