"""The writes made within a step, which its `on_error` reads as `error.writes`.

They are kept only for a step whose `on_error` may read them. A call belongs to every step that its
name lies under, so its result still reaches them after its branch has been cancelled.
"""

from collections.abc import Iterator

from perdure.core.codec import Json
from perdure.core.records import ActionRecord
from perdure.runtime.calls.unknown import may_have_written
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.snapshot import FlowBranch, RecordedWrite, Snapshot


def as_write(call: ActionRecord, *, is_atomic: bool) -> RecordedWrite | None:
    """Describe the call as `error.writes` does, or return None if it has changed nothing."""
    if not may_have_written(call) or (is_atomic and call.status == "cancelled"):
        return None
    if call.status == "success":
        return RecordedWrite(call.step, call.action, call.arguments, "success", call.result)
    return RecordedWrite(call.step, call.action, call.arguments, "unknown", None)


def start_keeping(machine: Machine, branch: FlowBranch) -> None:
    """Begin a list of writes for the branch's step, if its `on_error` may read one."""
    place = f"{branch.block}[{branch.at}]"
    if machine.snapshot.lists_writes and place in machine.index.reading_writes:
        machine.snapshot.writes.setdefault(machine.step_name(branch), {})


def stop_keeping(machine: Machine, branch: FlowBranch) -> list[Json]:
    """Forget the writes of the branch's step, and return them in the order in which they began."""
    kept = machine.snapshot.writes.pop(machine.step_name(branch), {})
    return [dict(vars(write)) for write in kept.values()]


def note(snapshot: Snapshot, call: str, write: RecordedWrite | None) -> None:
    """Add the call's write to each list that it belongs to, or with None, take it off."""
    for kept in _find_lists(snapshot, call):
        if write:
            kept[call] = write
        else:
            kept.pop(call, None)


def is_news(snapshot: Snapshot, call: str, write: RecordedWrite | None) -> bool:
    """Tell whether `note` would change any list."""
    return any(kept.get(call) != write for kept in _find_lists(snapshot, call))


def _find_lists(snapshot: Snapshot, name: str) -> Iterator[dict[str, RecordedWrite]]:
    while name:
        if name in snapshot.writes:
            yield snapshot.writes[name]
        name = name.rpartition("/")[0]
