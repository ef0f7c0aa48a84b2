"""Committing a call's changes to the workspace together with its record.

An `atomic` action has no other effect. So it happens exactly once, however often it is begun, and
its outcome is never unknown. Entries, under the call's step:

    STEP/try/1      noted before an atomic action starts
    STEP/effect     the record, stored by the transaction that made the changes
"""

import asyncio
from contextlib import nullcontext, suppress

from perdure.runtime.actions import artifacts
from perdure.runtime.actions.action import (
    Action,
    ActionFailed,
    CallContext,
    NotSent,
    OutcomeUnknown,
    Overtaken,
)
from perdure.runtime.actions.desk import Desk, merged
from perdure.runtime.context import ExecutionContext
from perdure.runtime.core import clock
from perdure.runtime.core.backoff import Backoff
from perdure.runtime.core.events import ActionStarted
from perdure.runtime.core.records import ActionRecord

MAX_OVERTAKEN = 50
_AFTER_OVERTAKEN = Backoff(first=0.02, longest=1.0, factor=1.2, jitter=(0, 1))


class Committer:
    """`record` is always the call's true state, also after an exception."""

    def __init__(
        self, context: ExecutionContext, record: ActionRecord, most_chars: int | None
    ) -> None:
        """A longer result becomes an artifact."""
        self._context, self._run, self._journal = context, context.run, context.run.journal
        self.record, self._most_chars = record, most_chars

    async def make(self, action: Action) -> None:
        """The whole call of an atomic action. Raises ActionFailed."""
        assert action.invoke
        await self._run.pause_if_draining()
        name = self._begin()
        overtaken = 0
        while overtaken < MAX_OVERTAKEN:
            desk = self._context.open_action_context(self.record, name)
            try:
                async with desk.workspace.queued() if action.is_exclusive else nullcontext():
                    result = await action.invoke(self.record.arguments, CallContext.at(desk))
                    done = self.record.model_copy(update={"status": "success", "result": result})
                    return await self.keep(desk, done, is_queued=action.is_exclusive)
            except NotSent:
                await asyncio.sleep(1)
                await self._run.pause_if_draining()
            except OutcomeUnknown as error:  # nothing was committed, so it is known after all
                await self._run.pause_if_draining()  # in a drain, the next worker begins it again
                raise ActionFailed(str(error)) from None
            except Overtaken:
                overtaken += 1
                await asyncio.sleep(_AFTER_OVERTAKEN.pause_after(overtaken))
        raise ActionFailed("Others keep changing it. Try again later.")

    async def keep(self, desk: Desk, done: ActionRecord, *, is_queued: bool = False) -> None:
        """Store what a try that succeeded has left on its desk."""
        if self._most_chars:
            done = await artifacts.digested(desk, done, self._most_chars)
        if desk.isolation:
            done = done.model_copy(update={"isolation": desk.isolation})
        if not desk.changes:
            self.record = done
            return
        async with nullcontext() if is_queued else desk.workspace.queued():
            await self._commit(desk, done)

    async def _commit(self, desk: Desk, done: ActionRecord) -> None:
        async def work(transaction: object) -> ActionRecord:
            result = merged(done.result, [await change(transaction) for change in desk.changes])
            return done.model_copy(update={"result": result, "artifacts": desk.artifacts})

        committing = self._journal.transact(effect_name(done.step), work, "action_note")
        try:
            self.record = ActionRecord.model_validate(await asyncio.shield(committing))
        except asyncio.CancelledError:
            if not self._run.stopping:  # only its branch was cancelled: the record must be true
                with suppress(ActionFailed, Overtaken):
                    self.record = ActionRecord.model_validate(await committing)
            raise

    def _begin(self) -> str:
        step = self.record.step
        self.record = self.record.model_copy(update={"tries": 1, "started_at": clock.now()})
        if self._journal.get(name := f"{step}/try/1") is None:
            # Noted as waiting, since an execution that ends before the commit has done nothing.
            self._journal.record(name, self.record, "action_note")
            running = self.record.model_copy(update={"status": "running"})
            self._journal.emit(ActionStarted(step=step, record=running))
        return name


def effect_name(step: str) -> str:
    return f"{step}/effect"
