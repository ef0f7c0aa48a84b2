"""What a fork keeps of a flow: its snapshot at the cut, and the entries that go with it."""

from collections.abc import Container
from dataclasses import replace

from perdure.core.events import StepEvent, StepFailure
from perdure.runtime.durable.journal import find_enclosing
from perdure.runtime.flows.machine.reducer import apply_input
from perdure.runtime.flows.snapshot import Done, Signalled
from perdure.runtime.recording import cut
from perdure.runtime.recording.cut import Cut
from perdure.runtime.recording.recording import Recording


def cut_before(recording: Recording, step: str) -> Cut:
    """Keep what was committed before that step started. Raises Invalid if there is none."""
    machine = recording.load_machine()
    effects = set(machine.snapshot.effects)
    starts: dict[str, int] = {}
    for index, input in recording.inputs():
        output = apply_input(machine, input)
        effects.update(output.started)
        for event in output.events:
            if isinstance(event, StepEvent) and event.step:
                starts.setdefault(event.step, index + 1)
    # An imported flow cannot go back beyond the snapshot that it is led from.
    within = effects if recording.base else None
    return _keep(recording, cut.find_entries_before(recording, step, starts, within))


def cut_all(recording: Recording) -> Cut:
    """Go back to the start, which for an imported flow is the snapshot that it came with."""
    return _keep(recording, ())


def cut_before_failure(recording: Recording) -> Cut:
    """Cut before the input that failed the flow. A wait that this input finished stays finished."""
    entries = cut.drop_dead_ends(recording.entries)
    names = {entry.name for entry in entries}
    machine = recording.load_machine()
    for index, input in recording.inputs():
        was_open = dict(machine.snapshot.effects)
        step = None
        if isinstance(input, Done):
            step = machine.step_name(machine.snapshot.branches[was_open[input.effect].branch])
        events = apply_input(machine, input).events
        if not machine.snapshot.fault:
            continue
        names.remove(recording.entries[index].name)
        if not isinstance(input, Done):
            signals = [input] if isinstance(input, Signalled) else []
            return replace(_keep(recording, names), messages=signals)
        kind = was_open[input.effect].kind
        has_failed = any(isinstance(e, StepFailure) and e.step == step for e in events)
        if input.fault or (kind == "ask" and has_failed):
            own = [e for e in entries if find_enclosing(e.name, was_open) == input.effect]
            names -= cut.find_failure(input.effect, own)
        result = _keep(recording, names)
        if kind in ("sleep", "expiry") and not has_failed:
            result.kept.extend(entry for entry in entries if entry.name == input.effect)
        return result
    return _keep(recording, names)


def _keep(recording: Recording, chosen: Container[str]) -> Cut:
    """Cut at the first input that is not chosen. The steps that had ended by then stay whole."""
    machine = recording.load_machine()
    effects = set(machine.snapshot.effects)
    at_cut: str | None = None
    ahead: set[str] = set()
    for index, input in recording.inputs():
        if at_cut is None and recording.entries[index].name not in chosen:
            at_cut = machine.snapshot.encode()
            ahead = set(machine.snapshot.effects)
        started = apply_input(machine, input).started
        effects.update(started)
        if at_cut:
            ahead.update(started)
    if at_cut is None:
        at_cut = machine.snapshot.encode()
        ahead = set(machine.snapshot.effects)
    past = {
        entry.name
        for entry in recording.entries
        if not (entry.input_number or entry.name == "tools")
        and find_enclosing(entry.name, effects) not in ahead
    }
    return replace(cut.keep(recording, chosen, past), snapshot=at_cut)
