"""What a fork keeps of a journal.

It keeps only finished work. A step that was under way at the cut loses its notes, its timers and
its approval, and so begins anew.
"""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from perdure.runtime.core.errors import Invalid, unknown
from perdure.runtime.core.events import StepEvent, StepFailure
from perdure.runtime.core.records import ActionRecord, Error
from perdure.runtime.flows.snapshot import Done, Input, Signalled
from perdure.runtime.flows.writes import may_have_written
from perdure.runtime.forked import PREFIX
from perdure.runtime.recording.recording import Entry, Recording, is_under, owner_of

_REPLY = re.compile(r"(.*turn/\d+)/reply/\d+")
_STARTS_A_SERVER = re.compile(r"(^|/)skills/[^/]+/connect/\d+/approval$")
_FIRST_READ = ("session", "session/summarized", "memory")
"""A fork joins no session, so it could not read these again."""


@dataclass(frozen=True)
class Cut:
    kept: list[Entry]
    dropped: list[ActionRecord]
    """The calls that the fork may make again."""
    snapshot: str | None = None
    """A flow's, encoded."""
    mail: Sequence[Input] = ()
    """What a flow is sent again."""

    @property
    def writes(self) -> list[ActionRecord]:
        return list(filter(may_have_written, self.dropped))

    @property
    def approvals(self) -> list[str]:
        """The kept entries in which a person let a flow go on, or a skill's server start."""
        calls = {entry.name for entry in self.kept if entry.kind == "action"}
        return [
            entry.name
            for entry in self.kept
            if (entry.value.get("kind"), entry.value.get("status")) == ("approval", "approved")
            and (_call_of(entry.name, calls) is None or _STARTS_A_SERVER.search(entry.name))
        ]


def before(recording: Recording, step: str) -> Cut:
    """What was committed before that step started. Raises Invalid if there is no such step."""
    entries, is_flow = recording.entries, recording.plan.pinned_flow() is not None
    starts = _flow_steps(recording) if is_flow else {}
    at = starts.get(step)
    if at is None:
        usable = _starting_points(recording)
        if (at := next((at for at, e in usable.items() if is_under(e.name, step)), None)) is None:
            calls = (entry.value["step"] for entry in usable.values() if entry.is_call)
            known = {*starts, *calls, *filter(None, map(_turn_of, usable.values()))}
            raise Invalid(f"from_step: {unknown('step', step, known)}", code="unknown_step")
    early = {entry.name for entry in entries[:at]}
    return _cut_flow(recording, early) if is_flow else _cut(recording, early)


def whole(recording: Recording) -> Cut:
    """All that was finished."""
    return _cut(recording, {entry.name for entry in recording.entries})


def before_failure(recording: Recording, error: Error) -> Cut:
    """All that was finished, apart from what would only make it fail again."""
    entries = [entry for entry in recording.entries if not _is_a_dead_end(entry)]
    if recording.plan.effort:
        return _cut(recording, _before_task_failed(entries, error))
    names = {entry.name for entry in entries}
    if recording.plan.pinned_flow() is None:
        return _cut(recording, names - _last_answer(entries))
    return _before_flow_failed(recording, entries)


def _before_flow_failed(recording: Recording, entries: Sequence[Entry]) -> Cut:
    """Cut before the input that failed it. A wait that this input finished stays finished."""
    machine, names = recording.machine(), {entry.name for entry in entries}
    for at, input in recording.inputs():
        was_open, step = dict(machine.now.effects), None
        if isinstance(input, Done):
            step = machine.step_name(machine.now.branches[was_open[input.effect].branch])
        events = machine.apply(input).events
        if not machine.now.fault:
            continue
        names.remove(recording.entries[at].name)
        if not isinstance(input, Done):
            mail = [input] if isinstance(input, Signalled) else []
            return replace(_cut_flow(recording, names), mail=mail)
        kind = was_open[input.effect].kind
        has_failed = any(isinstance(e, StepFailure) and e.step == step for e in events)
        if input.fault or (kind == "ask" and has_failed):
            own = [e for e in entries if owner_of(e.name, was_open) == input.effect]
            names -= _failure_of(input.effect, own)
        cut = _cut_flow(recording, names)
        has_rung = kind in ("sleep", "expiry") and not has_failed
        rung = [entry for entry in entries if has_rung and entry.name == input.effect]
        return replace(cut, kept=cut.kept + rung)
    return _cut_flow(recording, names)


def _cut(recording: Recording, chosen: Container[str], past: Container[str] = ()) -> Cut:
    """`past` entries are of steps that have ended, and that the fork will not come back to."""
    entries = [entry for entry in recording.entries if not is_under(entry.name, PREFIX)]
    wanted = [e for e in entries if e.name in chosen or e.name in past or e.name in _FIRST_READ]
    made = {entry.name for entry in wanted if entry.kind == "action" and entry.is_finished}
    unmade = {step: call for step, call in recording.calls.items() if step not in made}
    kept = [e for e in wanted if e.is_finished and _call_of(e.name, recording.calls) not in unmade]
    over = {entry.value["step"] for entry in entries if entry.is_call and entry.name in past}
    return Cut(kept, [call for step, call in unmade.items() if step not in over])


def _cut_flow(recording: Recording, chosen: Container[str]) -> Cut:
    machine, entries = recording.machine(), recording.entries
    effects = set(machine.now.effects)
    at_cut: str | None = None
    ahead: set[str] = set()
    for at, input in recording.inputs():
        if at_cut is None and entries[at].name not in chosen:
            at_cut, ahead = machine.now.encode(), set(machine.now.effects)
        started = machine.apply(input).started
        effects.update(started)
        ahead.update(started if at_cut else ())
    if at_cut is None:
        at_cut, ahead = machine.now.encode(), set(machine.now.effects)
    past = {
        entry.name
        for entry in entries
        if not (entry.input_number or entry.name == "tools")
        and owner_of(entry.name, effects) not in ahead
    }
    return replace(_cut(recording, chosen, past), snapshot=at_cut)


def _flow_steps(recording: Recording) -> dict[str, int]:
    """For each step, how many entries there were once the input that began it was journaled."""
    machine = recording.machine()
    starts: dict[str, int] = {}
    for at, input in recording.inputs():
        for event in machine.apply(input).events:
            if isinstance(event, StepEvent) and event.step:
                starts.setdefault(event.step, at + 1)
    return starts


def _starting_points(recording: Recording) -> dict[int, Entry]:
    """By their place. An imported flow cannot go back beyond the snapshot that it is led from."""
    found = {at: entry for at, entry in enumerate(recording.entries) if _is_a_step(entry)}
    if not recording.base:
        return found
    machine = recording.machine()
    effects = set(machine.now.effects)
    for _, input in recording.inputs():
        effects.update(machine.apply(input).started)
    return {at: entry for at, entry in found.items() if owner_of(entry.name, effects)}


def _before_task_failed(entries: Sequence[Entry], error: Error) -> set[str]:
    """One that was not accepted goes through its last round again."""
    patches = [(at, e.value) for at, e in enumerate(entries) if is_under(e.name, "board")]
    end = len(entries)
    if error.code == "task_not_accepted":
        end = 1 + max(at for at, patch in patches if patch.get("phase") == "planning")
    elif patches and patches[-1][1].get("obstacles", [])[:1] == [error.message]:
        end = patches[-1][0]
    return {entry.name for entry in entries[:end]} - {"readback/last"}


def _failure_of(effect: str, entries: Sequence[Entry]) -> set[str]:
    """A step's own call or question, or else its agent's last answer."""
    own = {e.name for e in entries if effect in (e.name, e.name.rpartition("/")[0])}
    is_question = any(e.name in own and "execution_id" in e.value for e in entries)
    return own if effect in own or is_question else _last_answer(entries)


def _last_answer(entries: Sequence[Entry]) -> set[str]:
    """The entries of an agent's last turn, unless that went on to call actions."""
    turn = next(filter(None, map(_turn_of, reversed(entries))), None)
    own = [entry for entry in entries if turn and is_under(entry.name, turn)]
    return set() if any(entry.is_call for entry in own) else {entry.name for entry in own}


def _call_of(name: str, calls: Container[str]) -> str | None:
    """The call that it is part of. A flow names retries and handlers under a step, with `@`."""
    step = owner_of(name, calls)
    return None if step is None or "/@" in name.removeprefix(step) else step


def _turn_of(entry: Entry) -> str | None:
    return found[1] if (found := _REPLY.match(entry.name)) else None


def _is_a_step(entry: Entry) -> bool:
    return not entry.input_number and not is_under(entry.name, "board")


def _is_a_dead_end(entry: Entry) -> bool:
    """A reply that the budget cut short, or an attachment that could not be read."""
    if re.search(r"(^|/)attachment/\d+$", entry.name):
        return "error" in (entry.value.get("value") or ())
    return entry.value.get("cut") in ("max_tokens", "max_cost_usd")
