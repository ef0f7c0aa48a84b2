"""Telling the machine what running steps do on the way: their writes and their questions.

It observes the journal. Entries are seen as they are recorded, and again as a resumed step reads
them back.
"""

from collections.abc import Callable, Iterator, Mapping

from perdure.core.records import ActionRecord, InboxItem
from perdure.runtime.actions.action import GrantedAction
from perdure.runtime.actions.handlers import CHANGES
from perdure.runtime.durable.journal import find_enclosing
from perdure.runtime.flows.machine import waiting, writes
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.snapshot import Asking, Called


class StepObserver:
    """A journal observer that turns calls and questions into the machine's inputs."""

    def __init__(
        self, machine: Machine, actions: Mapping[str, GrantedAction], on_news: Callable[[], None]
    ) -> None:
        self._machine = machine
        self._actions = actions
        self._on_news = on_news
        self._follows_calls = bool(machine.index.reading_writes)
        self._follows_questions = machine.index.has_max_waiting
        self._calls: dict[str, ActionRecord] = {}
        """By step, the latest record of each call that may write."""
        self._questions: dict[str, bool] = {}
        """By entry, whether a question to a person is open."""
        self._open_questions: dict[str, set[str]] = {}
        """By effect, the entries of its open questions."""

    def observe(self, name: str, value: object) -> None:
        """Note a journal entry, if it is a call or a question that the flow follows."""
        if isinstance(value, dict):
            if self._follows_calls and value.keys() >= {"step", "action", "tries"}:
                value = ActionRecord.model_validate(value)
            elif self._follows_questions and value.keys() >= {"execution_id", "kind", "status"}:
                value = InboxItem.model_validate(value)
        if self._follows_calls and isinstance(value, ActionRecord) and value.effect != "read":
            self._calls[value.step] = value
            self._on_news()
        elif self._follows_questions and isinstance(value, InboxItem) and value.kind != "call":
            self._questions[name.removesuffix("/asked")] = name.endswith("/asked")
            self._on_news()

    def take_calls(self) -> Iterator[Called]:
        """Yield the changes to the lists of writes since this was last called."""
        calls = self._calls
        self._calls = {}
        for step, call in calls.items():
            granted = self._actions.get(call.action)
            is_atomic = granted is not None and granted.pinned.dispatch == "atomic"
            write = writes.as_write(call, is_atomic=is_atomic)
            if write and isinstance(write.result, dict) and CHANGES in write.result:
                write.result = write.result.get("value")  # as the handler returned it
            if writes.is_news(self._machine.snapshot, step, write):
                yield Called(step, write)

    def take_question(self) -> Asking | None:
        """Return the next change in whether an effect waits for a person, where that matters."""
        snapshot = self._machine.snapshot
        while self._questions:
            entry = next(iter(self._questions))
            is_open = self._questions.pop(entry)
            name = find_enclosing(entry, snapshot.effects)
            if name is None or snapshot.effects[name].kind == "ask":
                continue
            open_entries = self._open_questions.pop(name, set())
            open_entries = open_entries | {entry} if is_open else open_entries - {entry}
            if open_entries:
                self._open_questions[name] = open_entries
            effect = snapshot.effects[name]
            items = waiting.find_enclosing_items(self._machine, snapshot.branches[effect.branch])
            if items and effect.is_asking != bool(open_entries):
                return Asking(name, bool(open_entries))
        return None
