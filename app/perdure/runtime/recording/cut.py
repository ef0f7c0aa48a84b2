"""What a fork keeps of a journal.

It keeps only finished work. A step that was under way at the cut loses its notes, its timers and
its approval, and so begins anew. Each kind of execution chooses where to cut.
"""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from perdure.core.errors import Invalid, describe_unknown
from perdure.core.records import ActionRecord
from perdure.runtime.calls.unknown import may_have_written
from perdure.runtime.durable.journal import JournalEntry, find_enclosing, is_under
from perdure.runtime.flows.snapshot import Input
from perdure.runtime.fork_approvals import PREFIX
from perdure.runtime.recording.recording import Recording

_REPLY = re.compile(r"(.*turn/\d+)/reply/\d+")
_STARTS_A_SERVER = re.compile(r"(^|/)skills/[^/]+/connect/\d+/approval$")
_FIRST_READ = ("session", "session/summarized", "session/agent", "memory")
"""A fork joins no session, so it could not read these again."""


@dataclass(frozen=True)
class Cut:
    """The part of a journal that a fork begins with, and the calls that it leaves out."""

    kept: list[JournalEntry]
    dropped: list[ActionRecord]
    """The calls that the fork may make again."""
    snapshot: str | None = None
    """A flow's, encoded."""
    messages: Sequence[Input] = ()
    """What a flow is sent again."""

    @property
    def writes(self) -> list[ActionRecord]:
        """The dropped calls that wrote, or may have."""
        return list(filter(may_have_written, self.dropped))

    @property
    def approvals(self) -> list[str]:
        """The kept entries in which a person let a flow go on, or a skill's server start."""
        calls = {entry.name for entry in self.kept if entry.kind == "action"}
        return [
            entry.name
            for entry in self.kept
            if (entry.value.get("kind"), entry.value.get("status")) == ("approval", "approved")
            and (_find_call(entry.name, calls) is None or _STARTS_A_SERVER.search(entry.name))
        ]


def keep(recording: Recording, chosen: Container[str], past: Container[str] = ()) -> Cut:
    """Keep the finished work among the chosen entries.

    `past` entries are kept too. They are of steps that the fork will not come back to.
    """
    entries = [entry for entry in recording.entries if not is_under(entry.name, PREFIX)]
    wanted = [e for e in entries if e.name in chosen or e.name in past or e.name in _FIRST_READ]
    made = {entry.name for entry in wanted if entry.kind == "action" and entry.is_finished}
    unmade = {step: call for step, call in recording.calls.items() if step not in made}
    kept = [
        entry
        for entry in wanted
        if entry.is_finished and _find_call(entry.name, recording.calls) not in unmade
    ]
    over = {entry.value["step"] for entry in entries if entry.is_call and entry.name in past}
    return Cut(kept, [call for step, call in unmade.items() if step not in over])


def keep_all(recording: Recording) -> Cut:
    """Keep all that was finished."""
    return keep(recording, {entry.name for entry in recording.entries})


def find_entries_before(
    recording: Recording,
    step: str,
    starts: Mapping[str, int] = {},
    within: Container[str] | None = None,
) -> set[str]:
    """Name the entries that were committed before the step started. Raises Invalid.

    `starts` has the number of those for steps that need not have entries of their own. With
    `within`, any other step must be under one of these paths.
    """
    candidates = {
        index: entry
        for index, entry in enumerate(recording.entries)
        if _is_of_a_step(entry) and (within is None or find_enclosing(entry.name, within))
    }
    end = starts.get(step)
    if end is None:
        end = next(
            (index for index, entry in candidates.items() if is_under(entry.name, step)), None
        )
    if end is None:
        calls = (entry.value["step"] for entry in candidates.values() if entry.is_call)
        known = {*starts, *calls, *filter(None, map(_find_turn, candidates.values()))}
        raise Invalid(f"from_step: {describe_unknown('step', step, known)}", code="unknown_step")
    return {entry.name for entry in recording.entries[:end]}


def find_failure(step: str, entries: Sequence[JournalEntry]) -> set[str]:
    """Name the entries of a step's own call or question, or else of its agent's last answer."""
    if any(is_under(entry.name, f"{step}/@handler") for entry in entries):
        return {entry.name for entry in entries}  # a handler begins again
    own = {e.name for e in entries if step in (e.name, e.name.rpartition("/")[0])}
    is_question = any(e.name in own and "execution_id" in e.value for e in entries)
    return own if step in own or is_question else find_last_answer(entries)


def find_last_answer(entries: Sequence[JournalEntry]) -> set[str]:
    """Name the entries of an agent's last turn, unless that went on to call actions."""
    turn = next(filter(None, map(_find_turn, reversed(entries))), None)
    own = [entry for entry in entries if turn and is_under(entry.name, turn)]
    has_acted = any(e.is_call and not is_under(e.name, f"{turn}/check") for e in own)
    return set() if has_acted else {entry.name for entry in own}


def drop_dead_ends(entries: Sequence[JournalEntry]) -> list[JournalEntry]:
    """Leave out the replies that the budget cut short, and attachments that could not be read."""
    return [entry for entry in entries if not _is_dead_end(entry)]


def _is_dead_end(entry: JournalEntry) -> bool:
    if re.search(r"(^|/)attachment/\d+$", entry.name):
        return "error" in (entry.value.get("value") or ())
    return entry.value.get("cut") in ("max_tokens", "max_cost_usd")


def _find_call(name: str, calls: Container[str]) -> str | None:
    """Find the call that an entry is part of. What a flow names with `@` under it is not."""
    step = find_enclosing(name, calls)
    return None if step is None or "/@" in name.removeprefix(step) else step


def _find_turn(entry: JournalEntry) -> str | None:
    reply = _REPLY.match(entry.name)
    return reply[1] if reply else None


def _is_of_a_step(entry: JournalEntry) -> bool:
    return not entry.input_number and not is_under(entry.name, "board")
