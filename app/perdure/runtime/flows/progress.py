"""Turning what the journal has seen of running steps into inputs for the machine."""

from collections.abc import Iterator, Mapping

from perdure.runtime.actions.action import Granted
from perdure.runtime.flows import waiting, writes
from perdure.runtime.flows.handlers import CHANGES
from perdure.runtime.flows.machine import Machine
from perdure.runtime.flows.snapshot import Asking, Called
from perdure.runtime.flows.watched import WatchedJournal


class Progress:
    def __init__(
        self, journal: WatchedJournal, machine: Machine, actions: Mapping[str, Granted]
    ) -> None:
        self._journal, self._machine, self._actions = journal, machine, actions
        self._open: dict[str, set[str]] = {}
        """By effect, the entries of its open questions."""

    def take_calls(self) -> Iterator[Called]:
        calls, self._journal.calls = self._journal.calls, {}
        for step, call in calls.items():
            granted = self._actions.get(call.action)
            is_atomic = granted is not None and granted.pinned.manner == "atomic"
            write = writes.as_write(call, is_atomic=is_atomic)
            if write and isinstance(write.result, dict) and CHANGES in write.result:
                write.result = write.result.get("value")  # as the handler returned it
            if writes.is_news(self._machine.now, step, write):
                yield Called(step, write)

    def take_question(self) -> Asking | None:
        """Give the next change in whether an effect waits for a person, where that matters."""
        now, questions = self._machine.now, self._journal.questions
        while questions:
            is_open = questions.pop(entry := next(iter(questions)))
            name = entry
            while name and name not in now.effects:
                name = name.rpartition("/")[0]
            if not name or (effect := now.effects[name]).kind == "ask":
                continue
            asked = self._open.pop(name, set())
            if asked := asked | {entry} if is_open else asked - {entry}:
                self._open[name] = asked
            is_in_item = waiting.items_around(self._machine, now.branches[effect.branch])
            if is_in_item and effect.is_asking != bool(asked):
                return Asking(name, bool(asked))
        return None
