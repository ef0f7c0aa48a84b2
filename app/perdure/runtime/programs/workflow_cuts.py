"""What a fork keeps of a workflow: the start of its history, and the steps that this began."""

from collections.abc import Container
from dataclasses import dataclass, replace

from perdure.core import codec
from perdure.runtime.durable.journal import JournalEntry, find_enclosing, is_under
from perdure.runtime.flows.snapshot import Signalled
from perdure.runtime.recording import cut
from perdure.runtime.recording.cut import Cut
from perdure.runtime.recording.recording import Recording
from perdure.runtime.workflows.history import (
    Activation,
    Generation,
    WorkflowStart,
    find_generation,
    log_name,
)


@dataclass(frozen=True)
class _History:
    """One generation's activations."""

    recording: Recording
    generation: int
    prefix: str
    log: list[Activation]

    @classmethod
    def read(cls, recording: Recording, generation: int) -> "_History":
        prefix = Generation.make_prefix(generation)
        entries = (entry for entry in recording.entries if is_under(entry.name, f"{prefix}/@log"))
        return cls(recording, generation, prefix, [Activation(**entry.value) for entry in entries])

    def find_starts(self) -> dict[str, int]:
        """Return, for each step, how many activations there were once it had started."""
        return {
            f"{self.prefix}/{name}": number
            for number, activation in enumerate(self.log, 1)
            for name in activation.started
        }

    def keep(self, length: int, chosen: Container[str]) -> Cut:
        """Keep so many activations, with the chosen entries of the steps that are then open."""
        log = self.log[:length]
        started = {f"{self.prefix}/{name}" for each in log for name in each.started}
        ended = {each.name for each in log if each.kind in ("done", "failed")}
        ended.update(name for each in log for name in each.cancelled)
        past = set()
        open_and_chosen = {log_name(self.prefix, number) for number in range(1, length + 1)}
        for entry in self.recording.entries:
            step = find_enclosing(entry.name, started)
            if find_generation(entry.name) < self.generation or self._is_pin(entry):
                past.add(entry.name)
            elif step is None or is_under(entry.name, f"{step}/@undo"):
                continue
            elif step.removeprefix(f"{self.prefix}/") in ended:
                past.add(entry.name)
            elif entry.name in chosen:
                open_and_chosen.add(entry.name)
        kept = cut.keep(self.recording, open_and_chosen, past)
        return replace(kept, snapshot=self._describe(log))

    def _is_pin(self, entry: JournalEntry) -> bool:
        return is_under(entry.name, f"{self.prefix}/@pins")

    def _describe(self, log: list[Activation]) -> str | None:
        if not self.log:
            return None
        start = WorkflowStart(**self.log[0].value)
        is_sealed = start.is_sealed or any(each.kind == "seal" for each in log)
        pointer = Generation(version=self.generation, start=start).model_dump()
        return codec.dumps(pointer | {"lifecycle": "sealed" if is_sealed else "open"})


def cut_before(recording: Recording, step: str) -> Cut:
    """Keep what was committed before that step started. Raises Invalid if there is none."""
    early = cut.find_entries_before(recording, step)
    history = _History.read(recording, find_generation(step) or 1)
    numbers = range(1, len(history.log) + 1)
    return history.keep(sum(log_name(history.prefix, n) in early for n in numbers), early)


def cut_before_failure(recording: Recording) -> Cut:
    """Cut before the step that failed it, or before the first write that it undid."""
    generation = max((find_generation(entry.name) for entry in recording.entries), default=0)
    history = _History.read(recording, generation or 1)
    entries = cut.drop_dead_ends(recording.entries)
    chosen = {entry.name for entry in entries}
    length = _count_before_failure(history.log)
    if length < len(history.log) and history.log[length].kind == "failed":
        step = f"{history.prefix}/{history.log[length].name}"
        chosen -= cut.find_failure(step, [each for each in entries if is_under(each.name, step)])
    starts = history.find_starts()
    undos = {step: call for step in starts if (call := recording.calls.get(f"{step}/@undo"))}
    length = min([length, *(starts[step] for step in undos)])
    result = history.keep(length, {name for name in chosen if not find_enclosing(name, undos)})
    # Making a write again repeats nothing if it was undone.
    undone = {step for step, call in undos.items() if call.status == "success"}
    return replace(
        result,
        dropped=[call for call in result.dropped if not find_enclosing(call.step, undone)],
        messages=[Signalled(a.name, a.value) for a in history.log[length:] if a.kind == "signal"],
    )


def _count_before_failure(log: list[Activation]) -> int:
    for index, activation in enumerate(log):
        if activation.kind == "stop":
            return index
        if activation.ending:
            failures = {each.name: at for at, each in enumerate(log) if each.kind == "failed"}
            return failures.get(activation.cause or "", index)
    return len(log)
