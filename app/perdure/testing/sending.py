"""Watching what an execution sends, which its journal cannot tell after a crash."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.records import ActionRecord
from perdure.runtime.actions.action import Action, ActionFailed, CallContext, NotSent
from perdure.runtime.calls.unknown import build_decision, try_name
from perdure.runtime.context import Interceptor
from perdure.runtime.durable.journal import JournalEntry
from perdure.testing.stubs import Stubs


class Write(NamedTuple):
    """A call of an action, a step or a handler that may have changed the world."""

    name: str
    arguments: Json


@dataclass
class SentTry:
    """One try of a call that is no `read`."""

    record: ActionRecord
    outcome: Literal["done", "no_effect", "unknown"] = "unknown"
    result: Json = None


class SendLog(Interceptor):
    """One execution's tries, in the order in which they were sent."""

    def __init__(self, execution_id: str, stubs: Stubs) -> None:
        self._execution_id = execution_id
        self._stubs = stubs
        self._tries: list[SentTry] = []
        self._in_flight: set[asyncio.Event] = set()

    def make_seed(self, step: str) -> str:
        return f"{self._execution_id}/{step}"

    def choose_function(self, name: str, function: Callable[..., object]) -> Callable[..., object]:
        return self._stubs.steps.get(name, function)

    def wrap_action(self, action: Action) -> Action:
        invoke = action.invoke
        if invoke is None or action.spec.atomic or action.spec.effect == "read":
            return action

        async def send(arguments: dict[str, Json], call: CallContext, /) -> Json:
            sent = self.add(call.action_context.record)
            ended = asyncio.Event()
            self._in_flight.add(ended)
            try:
                result = await invoke(arguments, call)
            except (ActionFailed, NotSent):
                sent.outcome = "no_effect"
                raise
            finally:
                self._in_flight.remove(ended)
                ended.set()
            sent.outcome, sent.result = "done", codec.loads(codec.encode(result))
            return result

        return replace(action, invoke=send)

    def add(self, record: ActionRecord) -> SentTry:
        self._tries.append(SentTry(record.model_copy(deep=True)))
        return self._tries[-1]

    async def wait_for_writes(self) -> None:
        """Let the writes that have been sent finish, as they would after their worker's death."""
        await asyncio.sleep(0)
        while self._in_flight:
            await next(iter(self._in_flight)).wait()

    def list_writes(self) -> list[Write]:
        """List the tries that may have taken effect. Those of an idempotent call count as one."""
        writes = {}
        for index, sent in enumerate(self._tries):
            record = sent.record
            if sent.outcome != "no_effect":
                is_repeatable = record.effect == "idempotent"
                key = (record.id, codec.dumps(record.arguments)) if is_repeatable else index
                writes[key] = Write(record.action, record.arguments)
        return list(writes.values())

    def decide_cut_off_writes(self, entries: Mapping[str, JournalEntry]) -> dict[str, Json]:
        """Return the true answers to the decisions that a crash will open, by their items' ids.

        A write that raised has none, since it would have gone to a person without the crash too.
        """
        sent_by_name = {try_name(sent.record): sent for sent in self._tries}
        answers: dict[str, Json] = {}
        for name, entry in entries.items():
            if not entry.is_call or entry.value["effect"] != "write":
                continue
            record = ActionRecord.model_validate(entry.value)
            if name != try_name(record) or record.step in entries or f"{name}/outcome" in entries:
                continue
            item_id = build_decision(self._execution_id, record).id
            sent = sent_by_name.get(name)
            if sent is None or sent.outcome == "no_effect":
                answers[item_id] = {"outcome": "retry"}
            elif sent.outcome == "done":
                answers[item_id] = {"outcome": "done", "result": sent.result}
        return answers
