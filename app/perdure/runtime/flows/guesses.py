"""Work that field triggers begin while the model is still writing.

It all belongs to one guess. Until the output is accepted its changes are private and its failures
are held; the driver holds back its writes. If the output is withdrawn, it vanishes.
"""

from typing import TYPE_CHECKING

from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import StepFailed
from perdure.runtime.core.events import StreamReset
from perdure.runtime.core.paths import Segments, matches, select
from perdure.runtime.flows import signals
from perdure.runtime.flows.program import PLANS, Entry
from perdure.runtime.flows.snapshot import Branch, Change, Fault, Guess
from perdure.runtime.flows.state import State

if TYPE_CHECKING:
    from perdure.runtime.flows.machine import Machine

_HELD_KINDS = frozenset({"collect", "flow", "wait"})


def of(machine: "Machine", branch: Branch) -> Guess | None:
    return machine.now.guesses.get(branch.guess or "")


def state_of(machine: "Machine", branch: Branch) -> State:
    is_guess = of(machine, branch) is not None
    return signals.private_state(machine, branch) if is_guess else machine.states[branch.realm]


def listeners(machine: "Machine", branch: Branch) -> list[Entry]:
    """The triggers on the fields of the branch's agent step."""
    wiring = machine.program.wirings[machine.now.realms[branch.realm].place]
    return wiring.on_field.get(_source_id(machine, branch), [])


def _source_id(machine: "Machine", branch: Branch) -> str:
    """A planned task has none: a model must not set off a trigger by its choice of id."""
    return "" if branch.block.startswith(PLANS) else machine.step(branch).id or ""


def see(machine: "Machine", effect: str, segments: Segments, value: Json) -> None:
    key, guesses = signals.path_key(segments), machine.now.guesses
    if effect in guesses and key in guesses[effect].seen:  # a new answer, whose reset was lost
        withdraw(machine, effect)
    guess = guesses.setdefault(effect, Guess())
    guess.seen[key] = value
    source = machine.now.branches[machine.now.effects[effect].branch]
    for entry in listeners(machine, source):
        if matches(entry.path, segments):
            firing = signals.fire(machine, source.realm, entry, value, source.scope)
            firing.guess = effect
            guess.firings.append(firing.name)


def withdraw(machine: "Machine", effect: str) -> None:
    if (guess := machine.now.guesses.get(effect)) is None:
        return
    for name in guess.firings:
        if firing := machine.now.branches.get(name):
            machine.cancel(name)
            del machine.now.realms[firing.realm].firings[name]
    for step, answer in guess.streams:
        machine.output.events.append(StreamReset(step=step, answer=answer, reason="withdrawn"))
    del machine.now.guesses[effect]
    machine.private_states.pop(effect, None)


def accept(machine: "Machine", source: Branch, effect: str, data: Json) -> list[tuple[str, Fault]]:
    """Gives the failures that were held, for the caller to report once the source has finished."""
    id = _source_id(machine, source)
    if of(machine, source):  # a guess is not built on another: its fields fire if that one holds
        signals.change(machine, source, Change("fields", id, data))
        return []
    if effect in machine.now.guesses and not _holds(machine, source, effect, data):
        withdraw(machine, effect)
    guess = machine.now.guesses.pop(effect, None) or Guess()
    machine.private_states.pop(effect, None)
    for step, scope, change in guess.changes:
        signals.commit(machine, source.realm, step, scope, change)
    signals.fire_fields(machine, source.realm, source.scope, id, data, guess.seen)
    machine.now.text = guess.text or machine.now.text
    machine.now.ready += [name for name, fault in guess.held if fault is None]
    if machine.can_write and listeners(machine, source):
        machine.mark_written(source, across_flows=False)
    return [(name, fault) for name, fault in guess.held if fault]


def holds_back(machine: "Machine", branch: Branch) -> bool:
    """Whether its next step has to wait, because it would touch what other branches see."""
    if (guess := of(machine, branch)) and machine.step(branch).kind in _HELD_KINDS:
        guess.held.append((branch.name, None))
        return True
    return False


def holds_failure(machine: "Machine", branch: Branch, fault: Fault) -> bool:
    if guess := of(machine, branch):
        guess.held.append((branch.name, fault))
    return guess is not None


def _holds(machine: "Machine", source: Branch, effect: str, data: Json) -> bool:
    """Whether its changes still apply, and every field that fired is in the output."""
    guess = machine.now.guesses[effect]
    try:
        machine.states[source.realm].copy_with(change for *_, change in guess.changes)
    except StepFailed:
        return False
    return all(
        [codec.dumps(found) for _, found in select(data, codec.loads(key))] == [codec.dumps(value)]
        for key, value in guess.seen.items()
    )
